"""The hourly sums from which a baseline is fitted, on the common scale of all judge versions."""

from collections.abc import Callable, Iterator, Sequence
from operator import add

from monitor.drops.core.baseline import WeightedMoments
from monitor.drops.core.carry_over import ErrorTerms, VersionScale, mix_errors
from monitor.drops.core.cusum import ScoreObservation

_ZERO_MOMENTS: WeightedMoments = (0.0, 0.0, 0.0, 0.0, 0.0)


class HourlyHistory:
    """The moments of one metric's scores, by version and by hour since the Unix epoch."""

    def __init__(self) -> None:
        self._moments_by_version: dict[str, dict[int, WeightedMoments]] = {}
        self._errors_by_version: dict[str, ErrorTerms] = {}

    def __bool__(self) -> bool:
        return bool(self._moments_by_version)

    def add_observations(
        self, hour: int, observations: Sequence[ScoreObservation], scale: VersionScale
    ) -> tuple[float, float, float]:
        """Add `observations`. Return their sum of weights, weighted raw sum and maximum weight."""
        hourly_moments = self._moments_by_version.get(scale.version)
        if hourly_moments is None:
            hourly_moments = self._moments_by_version[scale.version] = {}
            self._errors_by_version[scale.version] = scale.errors
        moments = hourly_moments.get(hour, _ZERO_MOMENTS)
        hour_weight_sum, hour_score_sum, squared_weight_sum, first_moment, second_moment = moments
        weight_sum = score_sum = max_weight = 0.0
        offset = scale.offset
        for score, weight, count in observations:
            group_weight = count * weight
            group_squared_weight = group_weight * weight
            weight_sum += group_weight
            score_sum += group_weight * score
            squared_weight_sum += group_squared_weight
            common_score = score + offset
            first_moment += group_squared_weight * common_score
            second_moment += group_squared_weight * common_score * common_score
            if weight > max_weight:
                max_weight = weight
        hourly_moments[hour] = (
            hour_weight_sum + weight_sum,
            hour_score_sum + score_sum + offset * weight_sum,
            squared_weight_sum,
            first_moment,
            second_moment,
        )
        return weight_sum, score_sum, max_weight

    def iter_versions(self) -> Iterator[tuple[ErrorTerms, dict[int, WeightedMoments]]]:
        """Yield the offset error and the hourly moments of each version."""
        for version, hourly_moments in self._moments_by_version.items():
            yield self._errors_by_version[version], hourly_moments

    def merge_versions(self) -> dict[int, WeightedMoments]:
        """Return the moments by hour, summed over the versions."""
        merged: dict[int, WeightedMoments] = {}
        for hourly_moments in self._moments_by_version.values():
            sums = {
                hour: tuple(map(add, merged[hour], hourly_moments[hour], strict=True))
                for hour in merged.keys() & hourly_moments.keys()
            }
            merged |= hourly_moments | sums
        return merged

    def compute_errors(self) -> ErrorTerms:
        """Return the error that the offsets add to the mean of the history."""
        return mix_errors(
            (sum(moments[0] for moments in hourly_moments.values()), errors)
            for errors, hourly_moments in self.iter_versions()
        )

    def retain_hours(self, predicate: Callable[[int], bool]) -> None:
        """Discard the hours for which `predicate` is false."""
        for version, hourly_moments in list(self._moments_by_version.items()):
            retained = {hour: sums for hour, sums in hourly_moments.items() if predicate(hour)}
            if retained:
                self._moments_by_version[version] = retained
            else:
                del self._moments_by_version[version], self._errors_by_version[version]
