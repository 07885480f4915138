"""The model's keywords, checked. `DepthLap` documents them, and has their defaults."""

from dataclasses import dataclass

from torch import Tensor

from .. import linalg
from ..errors import InputError
from ..nn.conv import DepthLapConv
from ..utils import checks

STRETCH = 0.6  # The default, where rows are averaged.
VARIANTS = ("auto", "plain", "linear", "full")
LINEAR_MAPS = ("mean", "sum", "fold_in")

Keyword = bool | int | float | str | None  # The value of one keyword.

_SWITCHES = (
    "refine",
    "stand_back",
    "center",
    "trust_zero_rows",
    "learn_latent",
    "learn_node_weights",
    "per_column",
    "strict",
)
_OPEN_SWITCHES = (  # None leaves these to `fit`.
    "ratings",
    "length_law",
    "neighbours_alike",
    "bipartite",
    "unit_length",
    "trust_isolated",
    "progress",
)
_SHARES = ("center_shift", "linear_share", "stretch")
_OF_AVERAGING = (
    "zeta",
    "degree_power",
    "center_shift",
    "linear_share",
    "linear_map",
    "length_law",
    "stretch",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords of a `DepthLap`. Making one refuses a bad value, and values that contradict each other."""

    # The repr of a model lists them in this order, and processed data sets have stored a digest of it.
    seed: int
    variant: str
    ratings: bool | None
    eta: float | None
    zeta: float | None
    degree_power: float | None
    center_shift: float | None
    linear_share: float | None
    linear_map: str | None
    length_law: bool | None
    stretch: float | None
    neighbours_alike: bool | None
    bipartite: bool | None
    unit_length: bool | None
    trust_isolated: bool | None
    feature_weight: float | None
    feature_ridge: float | None
    center: bool
    trust_zero_rows: bool
    latent_dim: int | None
    hidden_units: int
    learn_latent: bool
    learn_node_weights: bool
    per_column: bool
    max_steps: int
    episodes_per_step: int
    learning_rate: float
    patience: int | None
    tol: float
    max_iter: int
    backend: str
    progress: bool | None
    strict: bool
    stand_back: bool
    refine: bool

    def __post_init__(self) -> None:
        self._check_values()
        self._check_combinations()

    def _check_values(self) -> None:
        """Check each keyword by itself, and turn numbers of any type into plain ones, which JSON can hold."""
        checks.choice("variant", self.variant, VARIANTS)
        checks.choice("linear_map", self.linear_map, (*LINEAR_MAPS, None))
        checks.choice("backend", self.backend, linalg.NAMES)
        for name in _SWITCHES:
            checks.choice(name, getattr(self, name), (True, False))
        for name in _OPEN_SWITCHES:
            checks.choice(name, getattr(self, name), (True, False, None))
        if isinstance(self.stretch, bool):
            raise InputError(f"stretch must be a number from 0 to 1. Pass 0 for none, or {STRETCH} for True.")

        for name in ("seed", "hidden_units", "max_steps"):
            self._set(name, checks.count(name, getattr(self, name), least=0))
        for name in ("episodes_per_step", "max_iter", *self._not_none("latent_dim", "patience")):
            self._set(name, checks.count(name, getattr(self, name)))
        for name in self._not_none("eta", "zeta", "degree_power", "feature_weight", *_SHARES):
            self._set(name, checks.number(name, getattr(self, name)))
        for name in ("learning_rate", "tol", *self._not_none("feature_ridge")):
            self._set(name, checks.number(name, getattr(self, name), positive=True))
        for name in self._not_none(*_SHARES):
            if getattr(self, name) > 1:
                raise InputError(f"{name} must be from 0 to 1, but is {getattr(self, name)}.")

    def _check_combinations(self) -> None:
        if self.variant != "full" and (self.latent_dim is not None or self.per_column):
            raise InputError("latent_dim and per_column shape the learned model. Pass variant='full' too.")
        if self.center_shift and not (self.center and self.variant == "plain"):
            raise InputError(
                "center_shift moves the plain model's centre. Pass variant='plain' and center=True."
            )
        if self.variant == "plain" and self.linear_share:
            raise InputError("linear_share needs the linear map, which variant='plain' leaves out. Drop one.")
        if self.variant == "linear" and self.linear_share == 0:
            raise InputError("linear_share=0 turns off the map that variant='linear' asks for. Drop one.")
        for name in ("bipartite", "linear_map"):
            if getattr(self, name) and not (self.may_map or self.ratings):
                raise InputError(
                    f"{name}={getattr(self, name)!r} needs the linear map. "
                    "Drop variant='plain' or linear_share=0."
                )
        if self.linear_map in ("sum", "fold_in") and not self.may_fold_in:
            raise InputError(
                f"linear_map={self.linear_map!r} needs the length law, and no network. "
                "Drop length_law=False or variant='full'."
            )

    @property
    def against_relations(self) -> str | None:
        """The name of a keyword whose value cannot go with typed edges, if there is one."""
        for name in ("zeta", "bipartite", "center_shift"):
            if getattr(self, name):
                return name
        if self.variant == "full":
            return "variant"
        if self.linear_map not in (None, "mean"):
            return "linear_map"
        return None

    @property
    def against_ratings(self) -> str | None:
        """A keyword that asks for averaging and so cannot go with ratings, as "name=value", if there is one.

        Any variant but "auto" does, except "plain" beside `ratings=True`.
        """
        for name in _OF_AVERAGING:
            if getattr(self, name):
                return f"{name}={getattr(self, name)!r}"
        if self.eta == 0:
            return f"eta={self.eta!r}"
        if self.variant == "auto" or (self.variant == "plain" and self.ratings):
            return None
        return f"variant={self.variant!r}"

    def layer(self, channels: int, eta: Tensor, zeta: Tensor) -> DepthLapConv:
        """Build a layer with this solver and backend. `eta` and `zeta` are [1] or [channels]."""
        return DepthLapConv(
            channels, eta=eta, zeta=zeta, tol=self.tol, max_iter=self.max_iter, backend=self.backend
        )

    @property
    def may_map(self) -> bool:
        """Whether the keywords allow a linear map."""
        return self.variant != "plain" and self.linear_share != 0

    @property
    def must_map(self) -> bool:
        """Whether the keywords demand a linear map."""
        return bool(self.variant == "linear" or self.linear_share or self.linear_map or self.bipartite)

    @property
    def may_fold_in(self) -> bool:
        """Whether they allow the maps "fold_in" and "sum". Both need the length law, which training lacks."""
        return self.length_law is not False and self.variant != "full"

    @property
    def leaves_the_candidate_open(self) -> bool:
        """Whether no keyword says how a row is to come from its neighbours or its features."""
        chosen = (self.linear_share, self.linear_map, self.length_law, self.stretch)
        return self.variant == "auto" and not self.feature_weight and all(one is None for one in chosen)

    def _not_none(self, *names: str) -> list[str]:
        """Return those of the keywords `names` that have a value."""
        return [name for name in names if getattr(self, name) is not None]

    def _set(self, name: str, value: float) -> None:
        object.__setattr__(self, name, value)  # The dataclass is frozen.
