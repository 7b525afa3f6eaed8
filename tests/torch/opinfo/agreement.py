"""Usage: agreement.py CUDAS OURS [ASPECT ...]

Compares two outputs of oracle.py. Prints how many entries agree in every call, and for the aspects
that are named, some calls of each entry that does not.
"""

import collections
import json
import sys
from pathlib import Path

ASPECTS = ("refusal", "error kind", "layouts", "peak", "allocations", "waits")


def read(text):
    rows = map(json.loads, text.splitlines())
    return {(entry, sample, arguments): seen for entry, sample, arguments, seen in rows}


def peak(events):
    sizes, live, most = [], 0, 0
    for event in events:
        if event > 0:
            sizes.append(-(-event // 512) * 512)
        live += sizes[-1] if event > 0 else -sizes[-event - 1]
        most = max(most, live)
    return most


def is_device_assert(seen):
    """No kernel runs in a dry run, so it cannot say whether one would assert."""
    return "device-side assert" in seen.get("error", ["", ""])[1]


def aspects_of(theirs, ours):
    """For each aspect that both calls have: whether they agree, and what each showed."""
    errors = theirs.get("error"), ours.get("error")
    if is_device_assert(theirs) or is_device_assert(ours):
        return {}
    aspects = {"refusal": (all(errors) or not any(errors), *errors)}
    if all(errors) and "INTERNAL ASSERT" not in errors[0][1]:
        aspects["error kind"] = (errors[0][0] == errors[1][0], *errors)
    elif not any(errors):
        for name in ("layouts", "allocations", "waits"):
            aspects[name] = (theirs[name] == ours[name], theirs[name], ours[name])
        events = theirs["allocations"], ours["allocations"]
        aspects["peak"] = (peak(events[0]) == peak(events[1]), *events)
    return aspects


def differences(cudas, ours):
    """For each aspect and each entry that has it, a description of each call that differs."""
    found = {aspect: collections.defaultdict(list) for aspect in ASPECTS}
    for call, seen in ours.items():
        entry, sample, arguments = call
        aspects = aspects_of(cudas[call], seen) if call in cudas else {}
        for aspect, (agrees, theirs, own) in aspects.items():
            example = f"{entry} {sample}: {arguments}\n    CUDA: {theirs}\n    ours: {own}"
            found[aspect][entry] += [] if agrees else [example]
    return found


def summary(found):
    for aspect, entries in found.items():
        wrong = [entry for entry, examples in entries.items() if examples]
        yield " ".join([f"{aspect}: {len(entries) - len(wrong)} of {len(entries)}", *wrong])


def main(cudas, ours, *listed):
    found = differences(read(Path(cudas).read_text()), read(Path(ours).read_text()))
    for aspect in listed:
        for examples in filter(None, found[aspect].values()):
            print(
                f"{aspect}, {len(examples)} calls:",
                *examples[:: len(examples) // 4 + 1],
                sep="\n  ",
            )
    print(*summary(found), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
