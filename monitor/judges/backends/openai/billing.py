"""The usage and price of a call, by the model and the service tier that served it."""

from monitor.domain.verdict import CHARACTERS_PER_TOKEN, Usage
from monitor.judges.backends.openai.completions import Completion, CompletionUsage
from monitor.judges.backends.openai.connection import ProviderConnection
from monitor.judges.backends.prices import FLEX_TIER, STANDARD_TIER, TokenPricing, find_price


class UsageMeter:
    """Prices the calls of one connection. Estimates follow the latest response."""

    def __init__(self, connection: ProviderConnection) -> None:
        self._connection = connection
        self._url = connection.build_url("/")
        #: Only a response names the model behind an Azure deployment or a gateway's alias.
        self._served_model = connection.model
        #: The tier of calls that request none, which is a setting of the provider's project.
        self._default_tier = STANDARD_TIER

    @property
    def has_flex_discount(self) -> bool:
        standard_pricing, flex_pricing = map(self._find_pricing, (STANDARD_TIER, FLEX_TIER))
        if standard_pricing is None or flex_pricing is None:
            return False
        return flex_pricing.compute_cost_usd(1, 1) < standard_pricing.compute_cost_usd(1, 1)

    def estimate_usage(
        self,
        input_tokens: int,
        output_tokens: int,
        *,
        cached_tokens: int = 0,
        is_flex: bool = False,
    ) -> Usage:
        """Return the usage of a call. `input_tokens` includes `cached_tokens`."""
        pricing = self._find_pricing(FLEX_TIER if is_flex else self._default_tier)
        usd = pricing.compute_cost_usd(input_tokens, output_tokens, cached_tokens) if pricing else 0
        return Usage(input_tokens, output_tokens, float(usd))

    def record_completion(
        self, completion: Completion, character_count: int, *, is_flex: bool
    ) -> Usage:
        """Return the usage of `completion`, whose request had `character_count` characters."""
        self._served_model = completion.model or self._served_model
        self._connection.is_self_hosted |= completion.is_from_ollama
        # A response that names no tier is from a server that ignores the requested one.
        tier = (
            completion.service_tier if isinstance(completion.service_tier, str) else STANDARD_TIER
        )
        if not is_flex:
            self._default_tier = tier

        reported = completion.usage or CompletionUsage()
        # Counts that the server omits are estimated, so that the token budget still applies.
        input_tokens = reported.prompt_tokens or character_count // CHARACTERS_PER_TOKEN
        output_tokens = reported.completion_tokens or 0
        if reported.prompt_tokens and reported.total_tokens:
            # Gemini bills hidden reasoning as output, and includes it only in the total.
            output_tokens = max(output_tokens, reported.total_tokens - input_tokens)
        if not output_tokens:
            output_tokens = len(completion.choices[0].message.text) // CHARACTERS_PER_TOKEN
        pricing = self._find_pricing(tier)
        if pricing is None:
            return Usage(input_tokens, output_tokens)
        details = completion.prompt_token_details
        usd = pricing.compute_cost_usd(
            input_tokens, output_tokens, details.cached_tokens or 0, details.cache_write_tokens or 0
        )
        return Usage(input_tokens, output_tokens, usd)

    def _find_pricing(self, tier: str) -> TokenPricing | None:
        if self._connection.is_self_hosted:
            return None
        served_pricing = find_price(self._served_model, self._url, tier)
        return served_pricing or find_price(self._connection.model, self._url, tier)
