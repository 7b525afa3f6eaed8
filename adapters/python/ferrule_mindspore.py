"""What `--driver mindspore` loads."""

from ferrule.drivers.mindspore import MindSpore

DRIVER = MindSpore
