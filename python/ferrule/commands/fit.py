"""Say which cards a job fits, how long a step takes on each, and its largest
batch, by dry runs. The exit status is 0 if some card fits, 1 if none does, and
2 if the script failed for another reason or never used the GPU.

examples:
  ferrule fit --gpu l4,h100 --price l4=0.4,h100=2.5 train.py
  ferrule fit --gpu a100-80gb --search 1:256 train.py --batch-size {}"""

import argparse
import json
import os
import re
import signal
import sys
from dataclasses import dataclass, field
from typing import Any

from ferrule import commands, dry_trial, options, prices
from ferrule.batch_search import Search
from ferrule.dry_trial import ScriptError, Trial
from ferrule.units import format_size, format_time

_PASSED_ON = [
    option
    for option in options.OPTIONS
    if option.name in ("devices", "memory", "ranks", "rank", "network", "steps", "allocator")
]
_AMPLE_BYTES = 4 << 40
# PyTorch's allocated bytes include slivers that it has not split off, which `compact` does without.
_LEAST_COMPACT_SHARE = 0.9
_NOTE_HEADINGS = {
    "not_seen": "Not seen",
    "refused_call": "Refused calls",
    "assumed": "Assumed",
    "unknown_shape": "Shapes that depend on unknown values",
}
_MAX_LISTED_NOTES = 6
_MS_IN_AN_HOUR = 3_600_000
_TIME_HEADINGS = (
    *("gpu", "bound by", "step", "whole run", "of peak FLOP/s", "modelled", "guessed"),
    *("GPUs", "price", "1,000 steps"),
)


@dataclass
class _Card:
    """A row of the table. The peaks of a job that does not fit are those that it would reach."""

    gpu: str
    fits: bool = False
    largest: int | None = None
    peak_allocated_bytes: int | None = None
    peak_reserved_bytes: int | None = None
    memory_bytes: int | None = None
    headroom_bytes: int | None = None
    short_bytes: int | None = None
    fits_with_expandable_segments: bool | None = None
    fits_with_compact: bool | None = None
    step_ms: float | None = None
    bound: str | None = None
    peak_flops_share: float | None = None
    guessed_share: float | None = None
    time: dict[str, Any] | None = None
    gpu_count: int | None = None
    price: float | None = None
    cost_per_1000_steps: float | None = None
    failure: str | None = None
    notes: list[dict[str, Any]] = field(default_factory=list)

    def take_peaks(self, trial: Trial) -> None:
        self.peak_allocated_bytes = trial.peak_allocated_bytes
        self.peak_reserved_bytes = trial.peak_reserved_bytes
        self.notes = trial.notes

    def take_time(self, trial: Trial) -> None:
        self.gpu_count = trial.gpu_count
        if trial.timing:
            vars(self).update(trial.timing._asdict())
        if self.step_ms is not None and self.price is not None:
            hours = 1000 * self.step_ms / _MS_IN_AN_HOUR
            self.cost_per_1000_steps = hours * self.price * self.gpu_count


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s --gpu CARDS [options] (SCRIPT.py | -m MODULE | COMMAND) [ARGS]"
    parser.add_argument(
        "--gpu",
        metavar="CARDS",
        action="append",
        help="the cards, between commas, such as l4,a100-80gb,h100 [FERRULE_GPU]",
    )
    parser.add_argument(
        "--search", metavar="LOW:HIGH", help="find the largest number that fits in place of {}"
    )
    parser.add_argument(
        "--price",
        metavar="PRICES",
        action="append",
        help="money for a GPU-hour, such as h100=2.5,l4=0.4: adds the cost of 1,000 steps",
    )
    parser.add_argument("--json", action="store_true", help="print the results as JSON")
    for option in _PASSED_ON:
        text = option.help + " (default: auto)" * (option.name == "steps")
        commands.add_option(parser, option, text)
    commands.add_program(parser)


def _parse_cards(arguments: argparse.Namespace) -> list[str]:
    text = ",".join(arguments.gpu or [os.environ.get("FERRULE_GPU", "")])
    names = list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))
    if not names:
        raise ValueError("name the cards to try, as in --gpu l4,a100-80gb,h100")
    for name in names:
        options.export({"gpu": name})
    return names


def _parse_range(text: str, command: list[str]) -> tuple[int, int]:
    found = re.fullmatch(r"\s*([0-9]{1,15})\s*:\s*([0-9]{1,15})\s*", text)
    if not found or int(found[1]) > int(found[2]):
        raise ValueError(f"--search takes LOW:HIGH, two whole numbers in order, not {text!r}")
    if not any("{}" in word for word in command):
        raise ValueError("--search needs a {} in the command, as in train.py --batch-size {}")
    return int(found[1]), int(found[2])


def _with_expandable_segments() -> dict[str, str] | None:
    """The variable that turns them on, or None if they are on."""
    is_older = "PYTORCH_CUDA_ALLOC_CONF" in os.environ
    name = "PYTORCH_CUDA_ALLOC_CONF" if is_older else "PYTORCH_ALLOC_CONF"
    settings = os.environ.get(name, "").strip().rstrip(",")
    if "expandable_segments:True" in "".join(settings.split()):
        return None
    return {name: f"{settings},expandable_segments:True".lstrip(",")}


class _Job:
    def __init__(self, command: list[str]) -> None:
        self._command = command
        self._peaks: dict[int, int] = {}  # By number, from any card.

    def _try(
        self, gpu: str, number: int | None, how: str = "", variables: dict[str, str] | None = None
    ) -> Trial:
        command = self._command
        if number is not None:
            command = [word.replace("{}", str(number)) for word in command]
        label = gpu + ("" if number is None else f" at {number}") + how
        print(f"ferrule: {label}: ", end="", file=sys.stderr, flush=True)
        outcome = "interrupted"
        try:
            trial = dry_trial.run(["--gpu", gpu, *command], variables or {})
            outcome = "out of memory"
            if trial.fits:
                outcome = f"fits, with {format_size(trial.peak_reserved_bytes)} reserved"
                if number is not None:
                    self._peaks[number] = trial.peak_allocated_bytes
        except ScriptError as error:
            outcome = f"the script {error}\n{error.tail}".rstrip()
            raise
        finally:
            print(outcome, file=sys.stderr, flush=True)
        return trial

    def _search(self, gpu: str, low: int, high: int) -> tuple[int, Trial]:
        """The largest number that fits, or else the lowest, and its run."""
        search, trials, room_bytes = Search(low, high), {}, None
        while not search.is_done:
            number = search.choose(self._peaks, room_bytes)
            trial = trials[number] = self._try(gpu, number)
            room_bytes = trial.memory_bytes - trial.outside_bytes
            search.record(number, trial.fits)
        number = low if search.largest is None else search.largest
        return number, trials[number]

    def _explain_shortage(self, card: _Card, number: int | None, memory_bytes: int) -> None:
        variables = {"FERRULE_MEMORY": str(max(_AMPLE_BYTES, memory_bytes))}
        ample = self._try(card.gpu, number, ", given ample memory", variables)
        if not ample.fits:
            return
        card.take_peaks(ample)
        room_bytes = memory_bytes - ample.outside_bytes
        if ample.peak_reserved_bytes > room_bytes:
            card.short_bytes = ample.peak_reserved_bytes - room_bytes
        is_compact = options.allocator_name() == "compact"
        expandable = None if is_compact else _with_expandable_segments()
        card.fits_with_expandable_segments = (
            expandable is not None
            and ample.peak_allocated_bytes <= room_bytes
            and self._try(card.gpu, number, ", with expandable segments", expandable).fits
        )
        card.fits_with_compact = (
            not is_compact
            and ample.peak_allocated_bytes * _LEAST_COMPACT_SHARE <= room_bytes
            and self._try(card.gpu, number, ", with compact", {"FERRULE_ALLOCATOR": "compact"}).fits
        )

    def measure(self, card: _Card, bounds: tuple[int, int] | None) -> None:
        number, trial = (
            self._search(card.gpu, *bounds) if bounds else (None, self._try(card.gpu, None))
        )
        card.fits, card.memory_bytes = trial.fits, trial.memory_bytes
        card.take_peaks(trial)
        if trial.fits:
            card.largest, card.headroom_bytes = number, trial.headroom_bytes
            card.take_time(trial)
        else:
            self._explain_shortage(card, number, trial.memory_bytes)


def _size(size_bytes: int | None) -> str:
    return "-" if size_bytes is None else format_size(size_bytes)


def _memory_table(cards: list[_Card], is_search: bool) -> str:
    rows = [["gpu", "fits", "largest", "allocated", "reserved", "memory", "headroom"]]
    for card in cards:
        sizes = card.peak_allocated_bytes, card.peak_reserved_bytes, card.memory_bytes
        rows.append(
            [
                card.gpu,
                "failed" if card.failure else "yes" if card.fits else "no",
                "-" if card.largest is None else str(card.largest),
                *map(_size, sizes),
                f"-{_size(card.short_bytes)}" if card.short_bytes else _size(card.headroom_bytes),
            ]
        )
    return commands.table("<<>", rows if is_search else [row[:2] + row[3:] for row in rows])


def _money(amount: float | None) -> str:
    if amount is None:
        return "-"
    return f"{amount:,.2f}" if amount >= 0.1 or not amount else f"{amount:.5f}"


def _time_cells(card: _Card, time: dict[str, Any]) -> dict[str, str]:
    is_run = card.step_ms is None
    cells = {
        "gpu": card.gpu,
        "bound by": str(card.bound),
        "whole run" if is_run else "step": format_time(card.step_ms or time["run_ms"]),
        "of peak FLOP/s": f"{card.peak_flops_share:.0%}",
        "modelled": f"{time['by_basis']['modelled']:.0%}",
        "guessed": f"{card.guessed_share:.0%}",
    }
    if card.price is not None:
        cells["GPUs"], cells["price"] = str(card.gpu_count), _money(card.price)
        cells["1,000 steps"] = _money(card.cost_per_1000_steps)
    return cells


def _time_table(cards: list[_Card]) -> str:
    rows = [_time_cells(card, card.time) for card in cards if card.time]
    headings = [name for name in _TIME_HEADINGS if any(name in row for row in rows)]
    cells = [[row.get(name, "-") for name in headings] for row in rows]
    return commands.table("<<>", [headings, *cells]) if rows else ""


def _time_remarks(cards: list[_Card]) -> list[str]:
    loans = {card.gpu: card.time["borrowed"] for card in cards if card.time}
    lines = [f"{gpu}: {sentence}" for gpu, sentence in loans.items() if sentence]
    if any(card.bound == "host" for card in cards):
        lines.append("A time that is bound by the host is that of this machine's CPU.")
    if any(card.time and card.time["warm_up"] for card in cards):
        lines.append("Only warm-up steps were timed: give --steps a larger number.")
    if any(card.time and card.step_ms is None and card.price is not None for card in cards):
        lines.append("A job without a second optimizer step has no cost of 1,000 steps.")
    return lines


def _remark(card: _Card, bounds: tuple[int, int] | None) -> str | None:
    if card.failure:
        return f"the script {card.failure}"
    if card.fits:
        return "the top of the range fits" if bounds and card.largest == bounds[1] else None
    remark = f"even at {bounds[0]}, " if bounds else ""
    if card.fits_with_expandable_segments is None:
        return remark + f"it runs out of memory with {format_size(_AMPLE_BYTES)} too"
    if card.short_bytes:
        remark += f"it is {format_size(card.short_bytes)} short"
    else:
        remark += "it runs out of memory"
    cures = []
    if card.fits_with_expandable_segments:
        cures.append("with PYTORCH_ALLOC_CONF=expandable_segments:True")
    if card.fits_with_compact:
        cures.append("with the compact allocator of `ferrule run --driver cuda`")
    if cures:
        return f"{remark}, but fits {', or '.join(cures)}"
    return remark + ", and expandable segments would not be enough, nor would compact"


def _place(note: dict[str, Any]) -> str:
    site = note["site"]
    return f"{os.path.basename(site['filename'])}:{site['line']}" if site else "an unknown line"


def _caveats(cards: list[_Card]) -> list[str]:
    lists: dict[str, dict[str, None]] = {heading: {} for heading in _NOTE_HEADINGS.values()}
    for note in (note for card in cards for note in card.notes):
        if note["kind"] == "unknown_value":
            lists.setdefault("Unknown values were read at", {})[_place(note)] = None
        else:
            text = note["text"] + (f" at {_place(note)}" if note["site"] else "")
            lists[_NOTE_HEADINGS[note["kind"]]][text] = None
    lines = []
    for heading, texts in lists.items():
        listed = list(texts)[:_MAX_LISTED_NOTES]
        if len(texts) > len(listed):
            listed.append(f"and {len(texts) - len(listed)} more")
        if listed:
            lines.append(f"{heading}: {'; '.join(listed)}.")
    return lines


def _describe(cards: list[_Card], bounds: tuple[int, int] | None) -> str:
    remarks = [f"{card.gpu}: {remark}." for card in cards if (remark := _remark(card, bounds))]
    remarks += _time_remarks(cards) + _caveats(cards)
    parts = _memory_table(cards, bounds is not None), _time_table(cards), "\n".join(remarks)
    return "\n\n".join(filter(None, parts))


def execute(arguments: argparse.Namespace) -> int:
    names = _parse_cards(arguments)
    priced = prices.parse(",".join(arguments.price), names) if arguments.price else {}
    cards = [_Card(name, price=priced.get(name)) for name in names]
    command = commands.program(arguments)
    bounds = None if arguments.search is None else _parse_range(arguments.search, command)
    if not os.environ.get("FERRULE_STEPS", "").strip():
        os.environ["FERRULE_STEPS"] = "auto"
    options.export({option.name: getattr(arguments, option.name) for option in _PASSED_ON})
    # Unwinding ends the run that is under way.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    job, hopeless = _Job(command), None
    for card in cards:
        card.failure = hopeless
        try:
            if not hopeless:
                job.measure(card, bounds)
        except ScriptError as error:
            card.failure = str(error)
            # Another card would fare no better, unless one already has.
            if not error.has_used_device and card is cards[0]:
                hopeless = card.failure
    if arguments.json:
        print(json.dumps({"cards": [vars(card) for card in cards]}, indent=2))
    else:
        print(_describe(cards, bounds))
    if any(card.failure for card in cards):
        return 2
    return 0 if any(card.fits for card in cards) else 1
