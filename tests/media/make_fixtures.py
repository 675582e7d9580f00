"""As families.make_fixtures, for the models that take images or audio.

cd tests && python -m media.make_fixtures 'llava*'
"""

import sys

from families.make_fixtures import main
from media.case import all_cases, fixture_path

if __name__ == "__main__":
    main(sys.argv[1:] or ["*"], all_cases(), fixture_path)
