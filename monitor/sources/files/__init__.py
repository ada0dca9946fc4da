"""Reading of conversations and traces from files, whose formats are detected by content."""

from monitor.sources.files.conversations import Conversation
from monitor.sources.files.reader import read_conversations
from monitor.sources.files.records import InvalidRecord
from monitor.sources.files.timestamps import parse_timestamp

__all__ = ["Conversation", "InvalidRecord", "parse_timestamp", "read_conversations"]
