"""Run `monitor` with a clock that lags by the number of seconds in $CLOCK_OFFSET_FILE.

Rewriting the file lets a test advance the clock of every replica by a day.
"""

import os
from pathlib import Path

from monitor.cli import main
from monitor.sources.langsmith.client import LangSmithClient
from monitor.storage.database import Database

if __name__ == "__main__":
    offset_path = Path(os.environ["CLOCK_OFFSET_FILE"])
    original_now = Database.now
    Database.now = lambda db, tx=None: original_now(db, tx) - float(offset_path.read_text())
    # Time out a hung request after 4 seconds instead of the default 30.
    LangSmithClient.__init__.__kwdefaults__["timeout"] = 4
    main()
