"""Fakes of six providers' chat completions endpoints, each with that provider's quirks.

They are written from the providers' documentation, SDKs and issue trackers, not from recordings.
"""

import time

from tests.support.openai import (
    FakeOpenAI,
    FakeOpenAIResponse,
    build_error_response,
    build_example_value,
    encode_json,
)

NO_FLEX_CAPACITY = build_error_response(429, "Resource Unavailable", type="rate_limit_error")


def get_output_limit(request):
    return request.body.get("max_completion_tokens") or request.body["max_tokens"]


class FakeOpenAIPlatform(FakeOpenAI):
    """OpenAI's own API, with service tiers and the billed prompt cache of gpt-5.6 and later."""

    def __init__(self, *, count_tokens=lambda text: len(text) // 4, **options):
        super().__init__(**options)
        self.count_tokens = count_tokens
        self.clock = time.monotonic
        self.output_token_count = 150
        #: The tier of a request that names none, and the tiers that the project allows.
        self.default_tier = "default"
        self.allowed_tiers = {"default", "flex"}
        self.cache_expiry_by_prefix = {}
        #: The body of each completion, which has the model, the tier and the usage.
        self.completions = []
        self.usage = lambda request: request.usage

    def _check_request(self, request):
        if request.body.get("service_tier", "default") not in self.allowed_tiers:
            error = {"message": "Invalid argument.", "param": "service_tier"}
            return FakeOpenAIResponse(400, {"error": error})
        if not self._has_billed_cache(request) and "prompt_cache_options" in request.body:
            return build_error_response(400, "prompt_cache_options is not supported on this model")
        # The cache is read when a request arrives, and written when it has been processed.
        request.cache_prefix, request.usage = self._look_up_prompt(request)
        return super()._check_request(request)

    def _get_served_model(self, request):
        return request.body["model"]

    def _has_billed_cache(self, request):
        return self._get_served_model(request).startswith(("gpt-5.6", "gpt-6"))

    def _look_up_prompt(self, request):
        """Return the prefix to cache, or None, and the usage. The schema precedes the messages."""
        schema = request.body.get("response_format", {}).get("json_schema")
        prompt = encode_json(schema).decode() if schema else ""
        prefix = ""
        for message in request.messages:
            content = message["content"]
            for part in [{"text": content}] if isinstance(content, str) else content:
                prompt += part["text"]
                if "prompt_cache_breakpoint" in part:
                    prefix = prompt
        if request.body.get("prompt_cache_options", {}).get("mode") != "explicit":
            prefix = prompt
        prefix_token_count = self.count_tokens(prefix)
        usage = {
            "prompt_tokens": self.count_tokens(prompt),
            "completion_tokens": self.output_token_count,
            "prompt_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
        }
        if prefix_token_count < 1024 or not self._has_billed_cache(request):
            return None, usage
        is_cached = self.clock() < self.cache_expiry_by_prefix.get(prefix, -1)
        key = "cached_tokens" if is_cached else "cache_write_tokens"
        usage["prompt_tokens_details"][key] = prefix_token_count
        return prefix, usage

    def _build_completion(self, request, message, finish_reason):
        if request.cache_prefix:
            self.cache_expiry_by_prefix[request.cache_prefix] = self.clock() + 1800
        response = super()._build_completion(request, message, finish_reason)
        response.body["model"] = self._get_served_model(request)
        response.body["service_tier"] = request.body.get("service_tier", self.default_tier)
        self.completions.append(response.body)
        return response


class FakeAzure(FakeOpenAIPlatform):
    """Deployments have arbitrary names, and API versions before 2024-12 lack reasoning models."""

    def __init__(self, models_by_deployment, **options):
        super().__init__(**options)
        self.models_by_deployment = models_by_deployment
        self.allowed_tiers = {"default"}

    def _get_served_model(self, request):
        return self.models_by_deployment[request.body["model"]]

    def _check_request(self, request):
        deployment = request.body["model"]
        if deployment not in self.models_by_deployment:
            return build_error_response(404, "The deployment does not exist.", "DeploymentNotFound")
        if request.path == f"/openai/deployments/{deployment}/chat/completions":
            if request.query < "api-version=2024-12":
                message = "Model is enabled only for api versions 2024-12-01-preview and later"
                return build_error_response(400, message, "BadRequest")
        elif request.path != "/openai/v1/chat/completions" or request.query:
            return build_error_response(404, "Resource not found", "404")
        return super()._check_request(request)


class FakeAnthropic(FakeOpenAI):
    """It ignores `response_format` and rejects `temperature`. The newest reject a forced tool."""

    def __init__(self, *, can_force_tool=True, **options):
        super().__init__(**options)
        self.can_force_tool = can_force_tool

    def _list_models(self, request):
        return build_error_response(401, "Invalid bearer token", type="authentication_error")

    def _check_request(self, request):
        if "temperature" in request.body:
            return build_error_response(400, "`temperature` is deprecated for this model.")
        if "tool_choice" in request.body and not self.can_force_tool:
            message = "tool_choice forces tool use is not compatible with this model."
            return build_error_response(400, message)
        return super()._check_request(request)

    async def _build_message(self, request):
        if not request.answer_tool:
            return {"content": "**Resolution:** confirmed. The user seems content."}, "stop"
        message, finish_reason = await super()._build_message(request)
        return message | {"content": "I will record my answer."}, finish_reason


class FakeGemini(FakeOpenAI):
    """It rejects unknown fields in a list, and reports thinking only in `total_tokens`."""

    THINKING_TOKEN_COUNT = 700

    def _check_request(self, request):
        for name in ("store", "prompt_cache_key", "prompt_cache_options"):
            if name in request.body:
                message = (
                    f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.'
                )
                error = {"code": 400, "message": message, "status": "INVALID_ARGUMENT"}
                return FakeOpenAIResponse(400, [{"error": error}])
        return super()._check_request(request)

    def _build_completion(self, request, message, finish_reason):
        response = super()._build_completion(request, message, finish_reason)
        response.body["usage"]["total_tokens"] += self.THINKING_TOKEN_COUNT
        if finish_reason == "content_filter":
            response.body["choices"] = [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]
        return response


class FakeVllm(FakeOpenAI):
    """The prompt and the whole output limit must fit the window. The model thinks first."""

    def __init__(self, context_length, thinking_token_count=0, **options):
        super().__init__(**options)
        self.context_length = context_length
        self.thinking_token_count = thinking_token_count

    def _list_models(self, request):
        models = [{"id": name, "owned_by": "vllm"} for name in self.models or ()]
        return FakeOpenAIResponse(200, {"object": "list", "data": models})

    def _check_request(self, request):
        total = request.token_count + get_output_limit(request)
        if total > self.context_length:
            message = (
                f"This model's maximum context length is {self.context_length} tokens. "
                f"However, you requested {total} tokens."
            )
            return FakeOpenAIResponse(400, {"object": "error", "message": message, "code": 400})
        return super()._check_request(request)

    async def _build_message(self, request):
        if get_output_limit(request) < self.thinking_token_count:
            return {"content": None, "reasoning_content": "Let me think."}, "length"
        return await super()._build_message(request)


class FakeOllama(FakeOpenAI):
    """It silently cuts a long prompt to half of the window plus 2, and still returns valid JSON."""

    def __init__(self, context_length, **options):
        super().__init__(**options)
        self.context_length = context_length

    def _build_completion(self, request, message, finish_reason):
        response = super()._build_completion(request, message, finish_reason)
        response.body["system_fingerprint"] = "fp_ollama"
        if request.token_count > self.context_length:
            prompt_tokens = self.context_length // 2 + 2
            response.body["usage"] = {"prompt_tokens": prompt_tokens, "completion_tokens": 60}
            content = encode_json(build_example_value(request.schema)).decode()
            response.body["choices"][0]["message"]["content"] = content
        return response
