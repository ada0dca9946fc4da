"""The cost of a call, from the price list bundled with genai-prices. Uses no network."""

import re
from contextlib import suppress
from functools import lru_cache

import genai_prices
from genai_prices.types import ModelPrice

#: No price has a second tier below this many input tokens, so the cost is linear up to it.
_MAX_LINEAR_INPUT_TOKENS = 30_000
_SAMPLE_TOKEN_COUNT = 1000
#: OpenAI adds 10% for regional processing, which the price list omits.
_REGIONAL_OPENAI_URL_PATTERN = re.compile(r"https://[a-z]+\.api\.openai\.com[:/]")
_REGIONAL_PRICE_FACTOR = 1.1

STANDARD_TIER = "default"
FLEX_TIER = "flex"


class TokenPricing:
    """One model's prices.

    The library's decimal arithmetic would add a fifth to the CPU time of a call, so the per-token
    prices are derived once and applied as floats.
    """

    def __init__(self, model_price: ModelPrice, price_factor: float = 1.0) -> None:
        self._price_factor = price_factor
        self._model_price = model_price
        self._request_usd = self._compute_exact_cost(0, 0, 0, 0)
        count = _SAMPLE_TOKEN_COUNT
        self._input_token_usd = self._compute_token_price(count, 0, 0, 0)
        self._output_token_usd = self._compute_token_price(0, count, 0, 0)
        self._cache_read_token_usd = self._compute_token_price(count, 0, count, 0)
        self._cache_write_token_usd = self._compute_token_price(count, 0, 0, count)

    def compute_cost_usd(
        self,
        input_tokens: int,
        output_tokens: int,
        cache_read_tokens: int = 0,
        cache_write_tokens: int = 0,
    ) -> float:
        """Return the cost of one call. `input_tokens` includes both of the cache token counts."""
        cache_read_tokens = min(cache_read_tokens, input_tokens)
        cache_write_tokens = min(cache_write_tokens, input_tokens - cache_read_tokens)
        if input_tokens > _MAX_LINEAR_INPUT_TOKENS:
            return self._compute_exact_cost(
                input_tokens, output_tokens, cache_read_tokens, cache_write_tokens
            )
        uncached_tokens = input_tokens - cache_read_tokens - cache_write_tokens
        return (
            self._request_usd
            + uncached_tokens * self._input_token_usd
            + cache_read_tokens * self._cache_read_token_usd
            + cache_write_tokens * self._cache_write_token_usd
            + output_tokens * self._output_token_usd
        )

    def _compute_token_price(self, *token_counts: int) -> float:
        """Return the price per token of a call with `_SAMPLE_TOKEN_COUNT` tokens of one kind."""
        return (self._compute_exact_cost(*token_counts) - self._request_usd) / _SAMPLE_TOKEN_COUNT

    def _compute_exact_cost(
        self, input_tokens: int, output_tokens: int, cache_read_tokens: int, cache_write_tokens: int
    ) -> float:
        usage = genai_prices.Usage(
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            cache_read_tokens=cache_read_tokens,
            cache_write_tokens=cache_write_tokens,
        )
        return self._price_factor * float(self._model_price.calc_price(usage)["total_price"])


@lru_cache(maxsize=64)
def find_price(model: str, url: str, service_tier: str = STANDARD_TIER) -> TokenPricing | None:
    """Return the prices of `model` on `service_tier` at the provider of `url`, or None if unknown.

    If `url` is not a known provider, as with a gateway, the model vendor's prices are used. They
    are also used for a tier, if the provider's standard prices are the vendor's.
    """
    vendor_model = model.rpartition("/")[2]
    model_price = _find_model_price(model, url, service_tier)
    if model_price is None or (
        service_tier != STANDARD_TIER
        and model_price == _find_model_price(vendor_model, None, STANDARD_TIER)
    ):
        model_price = _find_model_price(vendor_model, None, service_tier)
    if model_price is None:
        return None
    is_regional = _REGIONAL_OPENAI_URL_PATTERN.match(url)
    return TokenPricing(model_price, _REGIONAL_PRICE_FACTOR if is_regional else 1.0)


def _find_model_price(model: str, url: str | None, service_tier: str) -> ModelPrice | None:
    usage, context = genai_prices.Usage(input_tokens=0), {"service_tier": service_tier}
    with suppress(LookupError):
        return genai_prices.calc_price(
            usage, model, provider_api_url=url, price_context=context
        ).model_price
    if url is None:
        # The library infers no vendor from the names of OpenAI's embedding models.
        with suppress(LookupError):
            return genai_prices.calc_price(
                usage, model, provider_id="openai", price_context=context
            ).model_price
    return None
