"""Logs go to standard error: JSON in a container, readable in a terminal."""

import logging
import sys

import structlog
from structlog.typing import Processor


def configure_logs(level: str, log_format: str) -> None:
    """Configure structlog and `logging`. The format "auto" means JSON unless on a terminal."""
    is_terminal = sys.stderr.isatty()
    as_json = log_format == "json" or (log_format == "auto" and not is_terminal)
    shared_processors: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper("iso" if as_json else "%H:%M:%S"),
        # As plain text: the richer renderers print local variables, which contain conversations.
        structlog.processors.format_exc_info,
    ]
    renderer: Processor = (
        structlog.processors.JSONRenderer()
        if as_json
        else structlog.dev.ConsoleRenderer(
            colors=is_terminal, exception_formatter=structlog.dev.plain_traceback
        )
    )
    structlog.configure(
        processors=[*shared_processors, renderer],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        # `sys.stderr` is looked up on each call, because a progress bar replaces it while shown.
        logger_factory=lambda *_: structlog.WriteLogger(sys.stderr),
    )
    # Library errors use the same format. Lower levels are dropped: they can contain payloads.
    handler = logging.StreamHandler()
    processors = [structlog.stdlib.ProcessorFormatter.remove_processors_meta, renderer]
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=shared_processors, processors=processors
        )
    )
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    # SQLAlchemy logs a traceback per cursor of a lost connection, which is already logged once.
    logging.getLogger("sqlalchemy").setLevel(logging.CRITICAL)
