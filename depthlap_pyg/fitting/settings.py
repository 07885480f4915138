"""The model's keywords, checked. `DepthLap` documents them, and has their defaults."""

from dataclasses import dataclass

from torch import Tensor

from .. import linalg
from ..errors import InputError
from ..nn.conv import DepthLapConv
from ..utils import checks

STRETCH = 0.6
_SHARES = ("center_shift", "linear_share", "stretch")
VARIANTS = ("auto", "plain", "linear", "full")
LINEAR_MAPS = ("mean", "sum", "fold_in")

Keyword = bool | int | float | str | None  # The value of one of them.


@dataclass(frozen=True, kw_only=True)
class Settings:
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

    def __post_init__(self) -> None:
        checks.choice("variant", self.variant, VARIANTS)
        if isinstance(self.stretch, bool):
            self._set("stretch", STRETCH * self.stretch)
        checks.choice("linear_map", self.linear_map, (*LINEAR_MAPS, None))
        checks.choice("backend", self.backend, linalg.NAMES)
        for name in (
            "ratings",
            "length_law",
            "neighbours_alike",
            "bipartite",
            "unit_length",
            "trust_isolated",
            "progress",
        ):
            checks.choice(name, getattr(self, name), (True, False, None))
        for name in ("center", "trust_zero_rows", "learn_latent", "learn_node_weights", "per_column"):
            checks.choice(name, getattr(self, name), (True, False))
        for name in ("seed", "hidden_units", "max_steps"):
            self._set(name, checks.count(name, getattr(self, name), 0))
        for name in ("episodes_per_step", "max_iter", *self._given("latent_dim", "patience")):
            self._set(name, checks.count(name, getattr(self, name)))
        for name in self._given("eta", "zeta", "degree_power", "feature_weight", *_SHARES):
            self._set(name, checks.number(name, getattr(self, name)))
        for name in ("learning_rate", "tol", *self._given("feature_ridge")):
            self._set(name, checks.number(name, getattr(self, name), positive=True))
        self._check_combinations()

    def _check_combinations(self) -> None:
        for name in _SHARES:
            if (getattr(self, name) or 0) > 1:
                raise InputError(f"{name} must be from 0 to 1, but is {getattr(self, name)}.")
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
        """A keyword that cannot go with typed edges, if there is one."""
        given = {"zeta": self.zeta, "bipartite": self.bipartite, "center_shift": self.center_shift}
        given |= {"variant": self.variant == "full", "linear_map": self.linear_map not in (None, "mean")}
        return next(filter(given.get, given), None)

    @property
    def against_ratings(self) -> str | None:
        """A keyword that shapes an average, if there is one. Unless `ratings` is given, any variant does."""
        names = (
            "zeta",
            "degree_power",
            "center_shift",
            "linear_share",
            "linear_map",
            "length_law",
            "stretch",
        )
        given = {name: getattr(self, name) for name in names} | {"eta": self.eta == 0}
        given["variant"] = self.variant != "auto" and not (self.ratings and self.variant == "plain")
        return next((f"{name}={getattr(self, name)!r}" for name in given if given[name]), None)

    def layer(self, channels: int, eta: Tensor, zeta: Tensor) -> DepthLapConv:
        return DepthLapConv(channels, eta, zeta, tol=self.tol, max_iter=self.max_iter, backend=self.backend)

    @property
    def may_map(self) -> bool:
        return self.variant != "plain" and self.linear_share != 0

    @property
    def may_fold_in(self) -> bool:
        """The fold-in and the map of the sum both rely on the length law, which training does not see."""
        return self.length_law is not False and self.variant != "full"

    @property
    def must_map(self) -> bool:
        return bool(self.variant == "linear" or self.linear_share or self.linear_map or self.bipartite)

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]

    def _set(self, name: str, value: float) -> None:
        object.__setattr__(self, name, value)  # As a plain number, so that it can be saved as JSON.
