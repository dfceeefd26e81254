"""From the parameters at the maximum to the numbers that users read."""

import logging
from collections import defaultdict
from functools import singledispatchmethod
from typing import Any

import numpy as np

from .climb import Position
from .components import FittedSpectrum, Peak, fitted_component
from .family import Family, Point
from .local_model import LocalModel, Regions
from .parameters import ColumnEntry, FreeParameter, Gain, NoiseLevel, RedNoise, SedParameter, Spectral
from .request import POLARIZED
from .result import EvidenceMaximum, Parameter

log = logging.getLogger("linsep")

AT_LIMIT = 1e-3  # a value this near to the end of its range has been stopped by it


def enter(table: dict[str, Any], parameter: Spectral, value: float) -> None:
    """Put a value where users look for it: under the component, in an array (T, E, B) if that has three θ."""
    if parameter.is_one_of_three:
        table.setdefault(parameter.owner, np.full(3, np.nan))["TEB".index(parameter.kinds)] = value
    else:
        table[parameter.owner] = value


def describe(family: Family, point: Point, position: Position, steps: int) -> EvidenceMaximum:
    """The result for a climb that ended at `position`, whose values are those of `point`."""
    summary = _Summary(Peak(family, point, position, LocalModel(point.directions, Regions.of(point.basis))))
    components = dict(point.model.components)
    members: dict[str, dict[str, dict[int, Spectral]]] = defaultdict(lambda: defaultdict(dict))
    for index, parameter in enumerate(family.parameters):
        if isinstance(parameter, Spectral):
            members[parameter.owner][parameter.kinds][index] = parameter
    for name in (name for name in components if name in members):
        spectra = [FittedSpectrum(summary.peak, own) for own in members[name].values()]
        components[name] = fitted_component(spectra)
        for spectrum in spectra:
            summary.add_spectrum(spectrum)
    for index, parameter in enumerate(family.parameters):
        summary.add(parameter, index)
    return EvidenceMaximum(
        **summary.found,
        parameters=summary.rows,
        components=list(components.values()),
        steps=steps,
        probes=int(position.probes),
    )


class _Summary:
    """Gathers the fields of the result in `found`, and the `rows` of its table."""

    def __init__(self, peak: Peak) -> None:
        self.peak = peak
        self.model = peak.point.model
        self.found: dict[str, Any] = defaultdict(dict)
        self.rows: list[Parameter] = []

    def _remark(self, index: int, label: str) -> str:
        """Whether a value has run into the end of its range."""
        freedom = self.peak.family.parameters[index].freedom
        if not freedom.low + AT_LIMIT < self.peak.point.values[index] < freedom.high - AT_LIMIT:
            log.warning(
                "%s stops at the end of the range in which it is fitted; the model may not suit the data", label
            )
            return "at the end of its range"
        return ""

    def add_spectrum(self, spectrum: FittedSpectrum) -> None:
        found = self.found
        first = spectrum.first
        name = first.owner
        label = f"{name} {spectrum.kind}" if first.is_one_of_three else name
        seen = spectrum.is_detected
        remark = ""
        if others := spectrum.confused_with:
            found["confused"][name] = list(dict.fromkeys([*found["confused"].get(name, ()), *others]))
            remark = f"cannot be told from {', '.join(others)}"
        symbol = spectrum.component.prior_or_flat.symbol
        self.rows.append(Parameter(f"{label}: {symbol}", name, "theta", spectrum.theta, spectrum.error, seen, remark))
        enter(found["theta"], first, spectrum.theta if seen or others else np.inf)
        enter(found["theta_error"], first, spectrum.error if seen else np.inf)
        enter(found["theta_limit"], first, spectrum.profile.limit(spectrum.error))
        if (slope := spectrum.slope()) is not None:
            for key, value in zip(("slope", "slope_error", "pivot"), slope, strict=True):
                enter(found[key], first, value)
            remark = self._remark(max(spectrum.members), f"the slope of component {name!r}")
            self.rows.append(Parameter(f"{label}: slope", name, "slope", *slope[:2], seen or bool(others), remark))
        for power in spectrum.band_powers():
            found["band_powers"].setdefault(name, []).append(power)
            text = f"{label}: D_l, l = {power.lmin} to {power.lmax}"
            self.rows.append(Parameter(text, name, "band", power.dl, power.error, power.detected))
        for power in spectrum.data_powers():
            found["data_powers"].setdefault(name, []).append(power)
        found["profiles"].setdefault(name, {})[spectrum.kind] = spectrum.profile

    @singledispatchmethod
    def add(self, parameter: FreeParameter, index: int) -> None:
        """Enter a parameter that is not part of a spectrum."""

    @add.register
    def _(self, parameter: NoiseLevel, index: int) -> None:
        name = parameter.owner
        scale = self.model.of_band(parameter.band, "noise_scale") / self.model.bands[parameter.band].noise_scale
        error = self.peak.error(index)
        self.found["noise_scale"][name] = scale
        self.found["noise_scale_error"][name] = error
        self.rows.append(Parameter(f"{name}: noise scale", name, "noise", scale, error, error < 1))

    @add.register
    def _(self, parameter: RedNoise, index: int) -> None:
        name = parameter.owner
        parameters = self.peak.family.parameters
        (white,) = (i for i, p in enumerate(parameters) if isinstance(p, NoiseLevel) and p.band == parameter.band)
        knee = parameter.spectra(self.model)[parameter.stokes]
        # The knee moves with the ratio of the red power to the white.
        pair = self.peak.position.covariance[np.ix_([index, white], [index, white])]
        ratio_error = float(np.sqrt(pair[0, 0] + pair[1, 1] - 2 * pair[0, 1]))
        error = ratio_error / -knee.slope
        has_two = len(parameters[white].with_knees) == 2  # type: ignore[attr-defined]
        for key, value in (("knee", knee.ell), ("knee_error", error)):
            if has_two:
                self.found[key].setdefault(name, np.zeros(2))[("I", "QU").index(parameter.stokes)] = value
            else:
                self.found[key][name] = value
        label = f"{name}: knee" + f" in {parameter.stokes}" * has_two
        remark = self._remark(index, f"the knee of band {name!r}")
        self.rows.append(Parameter(label, name, "knee", knee.ell, error, ratio_error < 1, remark))

    @add.register
    def _(self, parameter: Gain, index: int) -> None:
        name = parameter.owner
        gain = self.found["gain"][name] = self.model.of_band(parameter.band, "gain")
        error = self.found["gain_error"][name] = gain * self.peak.error(index)
        remark = self._remark(index, f"the gain of band {name!r}")
        self.rows.append(Parameter(f"{name}: gain", name, "gain", gain, error, remark=remark))

    @add.register
    def _(self, parameter: SedParameter, index: int) -> None:
        name = parameter.owner
        key = POLARIZED * (parameter.attribute != "sed") + parameter.name
        value = float(parameter.sed(self.model).parameters[parameter.name].value)
        error = parameter.spread * self.peak.error(index)
        self.found["sed_parameters"].setdefault(name, {})[key] = value
        self.found["sed_parameters_error"].setdefault(name, {})[key] = error
        remark = self._remark(index, f"{key} of component {name!r}")
        self.rows.append(Parameter(f"{name}: {key}", name, "sed", value, error, remark=remark))

    @add.register
    def _(self, parameter: ColumnEntry, index: int) -> None:
        name = parameter.owner
        column = self.found["columns"][name] = parameter.column(self.model)
        error = parameter.unit * self.peak.error(index)
        self.found["columns_error"].setdefault(name, np.zeros(len(column)))[parameter.band] = error
        label = f"{name}: response in {self.model.bands[parameter.band].label}"
        self.rows.append(Parameter(label, name, "column", float(column[parameter.band]), error))
