"""Values that carry an astropy unit. They are converted where the unit has one meaning, and otherwise refused."""

from typing import Any

from ..errors import InputError


def carries_unit(value: Any) -> bool:
    """Whether `value` is a Quantity or a table column with a unit, or a list that holds one."""
    if isinstance(value, list | tuple):
        return any(map(carries_unit, value))
    return hasattr(getattr(value, "unit", None), "is_equivalent")


def in_unit(value: Any, unit: str, what: str, *, spectral: bool = True) -> Any:
    """`value` as plain numbers in `unit`, such as "GHz", "arcmin" or "" for a pure number.

    A value with no unit of its own is returned as it is. With `spectral`, a wavelength may stand for a frequency.
    """
    if not carries_unit(value):
        return value
    from astropy import units

    try:
        return units.Quantity(value).to_value(unit, units.spectral() if spectral else [])
    except (ValueError, TypeError):
        raise InputError(f"{what} must be {f'in {unit}' if unit else 'a pure number'}, not {_said(value)}.") from None


def refuse_unit(value: Any, what: str, expected: str) -> None:
    """Refuse a value with a unit where none can be converted safely: astropy's kelvin may be K_CMB or K_RJ."""
    if carries_unit(value):
        raise InputError(f"{what} must be plain numbers in {expected}, not {_said(value)}. Convert it and pass .value.")


def _said(value: Any) -> str:
    if isinstance(value, list | tuple):
        return _said(next(filter(carries_unit, value)))
    return f"a quantity in {value.unit}" if str(value.unit) else "a dimensionless quantity"
