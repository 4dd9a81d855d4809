"""Release 0.2 documented these under this path."""

from ..fewshot.change import Change as Change
from ..fewshot.change import Decision as Decision
