"""How to reach a model: the ``[llm]`` table of a brief."""

from pydantic import BaseModel, ConfigDict, Field


class LLMSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    base_url: str | None = None
    concurrency: int = Field(8, ge=1, le=256)
    timeout: float = Field(120.0, gt=0)
