"""Works out what a call costs in dollars. A price that is not known is ``None``, never zero."""

from dataclasses import dataclass

from harness_factory.llm.backends import Completion

_CACHE_WRITE_PREMIUM = 0.25
"""The fraction of the input price that Anthropic and OpenAI add for a token written to their cache."""


@dataclass(frozen=True)
class Price:
    """The price of one model at one address.

    Attributes:
        model: The model's name, without its provider.
        url: The back end's address. A list price applies only at its provider's own. With ``None``, the model runs
            in this process and is free.
        stated: The user's own figures, which override any other: dollars for a million tokens in, and for a
            million out.
    """

    model: str
    url: str | None
    stated: tuple[float, float] | None = None

    @property
    def known(self) -> bool:
        """Whether calls can be priced."""
        return self.of_tokens(1, 1) is not None

    def of(self, completion: Completion) -> float | None:
        """Price a call that has been made."""
        return self.of_tokens(
            completion.input_tokens,
            completion.output_tokens,
            completion.cache_read_tokens,
            completion.cache_write_tokens,
        )

    def of_tokens(
        self, input_tokens: int, output_tokens: int, cache_read_tokens: int = 0, cache_write_tokens: int = 0
    ) -> float | None:
        """Price a call from its counts of tokens, which mean what they do in a ``Completion``."""
        if self.stated:
            input_price, output_price = self.stated
            billed_input_tokens = input_tokens + _CACHE_WRITE_PREMIUM * cache_write_tokens
            return (billed_input_tokens * input_price + output_tokens * output_price) / 1e6
        if self.url is None:
            return 0.0
        if "://" not in self.url:  # a user's function, which may call a paid service
            return None

        import genai_prices  # it comes with the extras for served models

        usage = genai_prices.Usage(
            input_tokens=max(input_tokens, cache_read_tokens + cache_write_tokens),
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        try:
            return float(genai_prices.calc_price(usage, self.model, provider_api_url=self.url).total_price)
        except LookupError:
            return None
