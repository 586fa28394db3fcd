"""The picks of a whole batch, with their plans and anchors as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

from patchmill.engine.anchor import Anchors
from patchmill.engine.plans import Plans
from patchmill.loaders.samplers.base import Pick
from patchmill.readers.case import Case


@dataclass(slots=True)
class Picks(Sequence[Pick]):
    """A `Pick` for each sample, for a sampler that works them out together."""

    cases: Sequence[Case]
    plans: Plans
    slice_indices: Sequence[int] | None = None
    anchors: Anchors | None = None

    @classmethod
    def of(cls, picks: Sequence[Pick]) -> "Picks":
        """Gather single picks."""
        if isinstance(picks, Picks):
            return picks
        slice_indices = None
        if picks[0].slice_index is not None:
            slice_indices = [pick.slice_index or 0 for pick in picks]
        plans = Plans.of([pick.plan for pick in picks])
        anchors = Anchors.of([pick.anchor for pick in picks])
        return Picks([pick.case for pick in picks], plans, slice_indices, anchors)

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, sample: int) -> Pick:  # type: ignore[override]
        pick = Pick(self.cases[sample], self.plans[sample])
        if self.slice_indices is not None:
            pick.slice_index = self.slice_indices[sample]
        if self.anchors is not None:
            pick.anchor = self.anchors.of_sample(sample % len(self))
        return pick
