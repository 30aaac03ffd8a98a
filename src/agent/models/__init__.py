"""The model: which one the settings name, what it is sent, and how it is called."""

from agent.models.endpoints import endpoint
from agent.models.model import Model

__all__ = ["Model", "endpoint"]
