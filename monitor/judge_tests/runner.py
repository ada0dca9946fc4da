"""Collection of a verdict for each test case, from the cache or else from the judge."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field

from monitor.domain.verdict import JudgeError, Usage, Verdict
from monitor.judge_tests.cases import JudgeTestCase
from monitor.judge_tests.suites import JudgeTestSuite
from monitor.judge_tests.verdict_cache import CACHE_DIRECTORY, VerdictCache
from monitor.judge_tests.versions import JudgeVersion
from monitor.judges.backends.base import Backend
from monitor.judges.catalog import open_backend
from monitor.judges.core.retry_policy import DEFAULT_RETRY_POLICY, RetryPolicy
from monitor.judges.core.truncation import estimate_transcript_length
from monitor.judges.retry import OfflineJudgeRunner, apply_min_concurrency
from monitor.judges.spending_cap import CappedBackend
from monitor.judges.startup import prepare_backend

_MIN_CONCURRENCY = 64

type VerdictOrError = Verdict | JudgeError


@dataclass
class JudgeTestRunner:
    """Judges each pair of version and transcript once, however many suites contain it."""

    #: Called with the numbers of judged and of all uncached transcripts.
    on_progress: Callable[[int, int], object] = lambda judged_count, total_count: None
    on_status: Callable[[str], object] = lambda message: None
    retry_policy: RetryPolicy = DEFAULT_RETRY_POLICY
    judged_count: int = 0
    cached_count: int = 0
    total_usage: Usage = field(default_factory=Usage)
    #: The error from the last failed write to the cache, or "".
    cache_error: str = ""
    #: Keyed by the version's cache key, then by transcript hash.
    _results: dict[str, dict[str, VerdictOrError]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    _uncached_count: int = 0

    def get_verdicts(
        self, version: JudgeVersion, cases: Iterable[JudgeTestCase]
    ) -> list[VerdictOrError]:
        """Return the result that `collect_verdicts` obtained for each of `cases`."""
        results = self._results[version.cache_key]
        return [results[case.transcript_hash] for case in cases]

    async def collect_verdicts(
        self, suites: Sequence[JudgeTestSuite], *, skip_cache: bool = False
    ) -> None:
        """Obtain a result for each case of `suites`, from its version and from its baseline.

        Raises `MonitorError` if the estimated cost exceeds the daily budget, or if the provider
        is misconfigured or down. Verdicts obtained until then are cached.
        """
        batches = []
        for version, cases in _group_cases_by_version(suites):
            uncached_cases = cases if skip_cache else self._load_cached_verdicts(version, cases)
            if uncached_cases:
                batches.append((version, uncached_cases))
        self._uncached_count = sum(len(cases) for _, cases in batches)
        for version, cases in batches:
            settings = apply_min_concurrency(version.settings, _MIN_CONCURRENCY)
            backend = CappedBackend(open_backend(settings), settings, self.total_usage)
            async with aclosing(backend):
                backend.check_usage(_estimate_usage(backend, version, cases))
                await prepare_backend(backend, self.on_status)
                await self._judge_cases(backend, version, cases)

    def _load_cached_verdicts(
        self, version: JudgeVersion, cases: Sequence[JudgeTestCase]
    ) -> list[JudgeTestCase]:
        """Load the cached verdicts of `version`, and return the `cases` that have none."""
        cached_verdicts = VerdictCache(version.cache_key).load_verdicts()
        self._results[version.cache_key] |= cached_verdicts
        uncached_cases = [case for case in cases if case.transcript_hash not in cached_verdicts]
        self.cached_count += len(cases) - len(uncached_cases)
        return uncached_cases

    async def _judge_cases(
        self, backend: Backend, version: JudgeVersion, cases: Sequence[JudgeTestCase]
    ) -> None:
        cache_key = version.cache_key
        await OfflineJudgeRunner(backend, self.retry_policy).judge_transcripts(
            version.judge,
            [case.messages for case in cases],
            lambda index, result: self._record_result(cache_key, cases[index], result),
            calls_per_minute=version.settings.judge_calls_per_minute,
        )

    def _record_result(self, cache_key: str, case: JudgeTestCase, result: VerdictOrError) -> None:
        self._results[cache_key][case.transcript_hash] = result
        self.judged_count += 1
        self.total_usage += result.usage
        self.on_progress(self.judged_count, self._uncached_count)
        if isinstance(result, Verdict):
            try:
                VerdictCache(cache_key).append_verdict(case.transcript_hash, result)
            except OSError as error:
                self.cache_error = f"Cannot cache verdicts in {CACHE_DIRECTORY}: {error.strerror}."


def _estimate_usage(
    backend: Backend, version: JudgeVersion, cases: Sequence[JudgeTestCase]
) -> Usage:
    lengths = (estimate_transcript_length(case.messages) for case in cases)
    return sum((backend.estimate_usage(version.judge, length) for length in lengths), Usage())


def _group_cases_by_version(
    suites: Sequence[JudgeTestSuite],
) -> list[tuple[JudgeVersion, list[JudgeTestCase]]]:
    """Return each distinct version or baseline, with one case for each distinct transcript."""
    versions: dict[str, JudgeVersion] = {}
    cases_by_key: defaultdict[str, dict[str, JudgeTestCase]] = defaultdict(dict)
    for suite in suites:
        for version in filter(None, (suite.version, suite.baseline)):
            cache_key = version.cache_key
            versions.setdefault(cache_key, version)
            cases_by_key[cache_key] |= {case.transcript_hash: case for case in suite.cases}
    return [(version, list(cases_by_key[key].values())) for key, version in versions.items()]
