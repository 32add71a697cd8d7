"""``mmhyperface test``, as the script that OpenMMLab's launchers expect."""

import sys

from mmhyperface.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "test")
    sys.exit(main())
