"""Options of the commands that read chat logs."""

from typing import Annotated

from typer import Option

from memrouter.formats.entries import DateOrder

FORMATS = (
    "JSON Lines, a JSON array, CSV, or a Slack, WhatsApp or Telegram export; "
    "gzipped or not. - is standard input."
)

Conversation = Annotated[
    str | None,
    Option("--conversation", "-c", help="The id of an exported chat, or of rows that name none."),
]
Tenant = Annotated[str | None, Option(help="The tenant of an export, or of rows that name none.")]
Order = Annotated[
    DateOrder | None, Option(help="How to read 01/02/24.", show_default="what the file shows")
]
Encoding = Annotated[str | None, Option(help="Such as cp1252.", show_default="UTF-8")]
