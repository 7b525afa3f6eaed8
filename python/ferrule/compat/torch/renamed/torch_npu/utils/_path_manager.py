"""Making and removing the folders that programs write to. No link is followed."""

import os
import shutil


def _refuse_link(path: str) -> None:
    if os.path.islink(path):
        raise RuntimeError(f"{path} is a link")


class PathManager:
    @staticmethod
    def make_dir_safety(path: str) -> None:
        _refuse_link(path)
        os.makedirs(path, mode=0o750, exist_ok=True)

    @staticmethod
    def remove_path_safety(path: str) -> None:
        _refuse_link(path)
        if os.path.exists(path):
            shutil.rmtree(path)

    @staticmethod
    def remove_file_safety(file: str) -> None:
        _refuse_link(file)
        if os.path.exists(file):
            os.remove(file)

    @staticmethod
    def check_directory_path_readable(path: str) -> None:
        _refuse_link(path)
        if not os.access(path, os.R_OK):
            raise RuntimeError(f"{path} cannot be read")
