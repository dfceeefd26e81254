"""SIMD registers as values in numba kernels, so that a loop keeps its sums in registers.

A *pack* is a few registers of `LANES` numbers each. A row is a pack of `ROW` registers. A complex pack has two, the
real and the imaginary parts. Packs add, subtract and multiply, among themselves and with a number on the right.

In memory, the last two axes of an array are (register, lane), and `load_…` and `store` take a tuple that indexes all
the axes before those. Nothing checks bounds. LLVM splits or joins the registers to suit any processor.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# Four rows of sums must fit in the processor's registers, with room to spare: AVX-512 has 32 of 16 lanes, AVX2 16 of 8.
_IS_WIDE = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
LANES, ROW = (16, 4) if _IS_WIDE else (8, 2)

_INDEX = ir.IntType(32)
_FUSABLE = ("contract",)


def inner(function: Any) -> Any:
    """A loop that only kernels call, and is cached with them. With no entry from Python, it compiles faster."""
    options = {"error_model": "numpy", "fastmath": {"reassoc", "contract"}}
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)


class Pack(types.Type):
    def __init__(self, dtype: Any, registers: int, is_complex: bool = False) -> None:
        self.dtype = dtype
        self.registers = registers
        self.is_complex = is_complex
        super().__init__(f"Pack({dtype}, {registers}, {is_complex})")


def _register_type(dtype: Any) -> ir.VectorType:
    return ir.VectorType(ir.FloatType() if dtype == types.float32 else ir.DoubleType(), LANES)


@register_model(Pack)
class _PackModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pack: Pack) -> None:
        super().__init__(manager, pack, ir.ArrayType(_register_type(pack.dtype), pack.registers))


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(picks)), picks))


def _broadcast(builder: Any, number: Any) -> Any:
    lone = builder.insert_element(ir.VectorType(number.type, LANES)(ir.Undefined), number, _INDEX(0))
    return _shuffle(builder, lone, lone, [0] * LANES)


def _places(
    context: Any, builder: Any, kind: Any, array: Any, index_kind: Any, index: Any, registers: int
) -> list[Any]:
    """Pointers to the registers of `array[index]`."""
    if kind.ndim != len(index_kind) + 2:
        raise TypeError(f"{index_kind} does not leave two axes of {kind}")
    array = context.make_array(kind)(context, builder, array)
    strides = cgutils.unpack_tuple(builder, array.strides)
    if kind.layout == "C":  # constant strides make shorter instructions
        strides[-2] = strides[0].type(LANES * kind.dtype.bitwidth // 8)
        strides[-3] = builder.mul(strides[-2], strides[0].type(registers))
    place = builder.bitcast(array.data, cgutils.voidptr_t)
    for value, value_kind, stride in zip(cgutils.unpack_tuple(builder, index), index_kind, strides, strict=False):
        place = builder.gep(place, [builder.mul(context.cast(builder, value, value_kind, types.intp), stride)])
    places = [builder.gep(place, [builder.mul(strides[-2], strides[0].type(i))]) for i in range(registers)]
    return [builder.bitcast(place, _register_type(kind.dtype).as_pointer()) for place in places]


def _loader(registers: int, is_complex: bool) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            places = _places(context, builder, array, values[0], index, values[1], registers)
            return cgutils.pack_array(builder, [builder.load(place, align=4) for place in places])

        return Pack(array.dtype, registers, is_complex)(array, index), build

    return load


load_row = _loader(ROW, False)
load_pair = _loader(2, False)
load_complex = _loader(2, True)


@intrinsic
def store(_: Any, array: Any, index: Any, pack: Any) -> Any:
    """array[index] ← pack, rounded to single precision if the array is."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        places = _places(context, builder, array, values[0], index, values[1], pack.registers)
        for register, place in zip(cgutils.unpack_tuple(builder, values[2]), places, strict=True):
            rounded = register if array.dtype == pack.dtype else builder.fptrunc(register, _register_type(array.dtype))
            builder.store(rounded, place, align=4)

    return types.void(array, index, pack), build


def _unary(change: Any) -> Any:
    @intrinsic
    def changed(_: Any, pack: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
            return cgutils.pack_array(builder, change(builder, *cgutils.unpack_tuple(builder, values[0])))

        return pack(pack), build

    return changed


zeros_like = _unary(lambda builder, *registers: [register.type(None) for register in registers])
conjugate = _unary(lambda builder, real, imaginary: [real, builder.fneg(imaginary)])
times_i = _unary(lambda builder, real, imaginary: [builder.fneg(imaginary), real])


def _define(function: Any, instruction: str) -> None:
    """`function` of a pack and another, or a number."""

    @type_callable(function)
    def result_type(_: Any) -> Any:
        def typer(left: Any, right: Any) -> Any:
            fits = isinstance(left, Pack) and (right == left or isinstance(right, types.Number))
            return left if fits else None

        return typer

    @lower_builtin(function, Pack, Pack)
    @lower_builtin(function, Pack, types.Number)
    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pack, other = signature.args
        left = cgutils.unpack_tuple(builder, values[0])
        if isinstance(other, Pack):
            right, is_complex = cgutils.unpack_tuple(builder, values[1]), other.is_complex
        elif is_complex := isinstance(other, types.Complex):
            parts = cgutils.unpack_tuple(builder, values[1], 2)
            right = [_broadcast(builder, context.cast(builder, x, other.underlying_float, pack.dtype)) for x in parts]
        else:
            right = [_broadcast(builder, context.cast(builder, values[1], other, pack.dtype))] * pack.registers
        if is_complex and function is operator.mul:
            products = [[builder.fmul(a, b, flags=_FUSABLE) for b in right] for a in left]
            real = builder.fsub(products[0][0], products[1][1], flags=_FUSABLE)
            imaginary = builder.fadd(products[0][1], products[1][0], flags=_FUSABLE)
            return cgutils.pack_array(builder, [real, imaginary])
        combine = getattr(builder, instruction)
        return cgutils.pack_array(builder, [combine(a, b, flags=_FUSABLE) for a, b in zip(left, right, strict=True)])


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


def _interleave(builder: Any, first: Any, second: Any, run: int) -> tuple[Any, Any]:
    """Swap the odd runs of `run` lanes in `first` with the even runs in `second`."""
    lanes = range(LANES)
    low = _shuffle(builder, first, second, (i + LANES - run if i & run else i for i in lanes))
    high = _shuffle(builder, first, second, (i + LANES if i & run else i + run for i in lanes))
    return low, high


@intrinsic
def add_dots(_: Any, totals: Any, place: Any, shared: Any, four: Any) -> Any:
    """totals[place, i] += the inner product of the rows `shared` and `four[i]`, where `totals` is (places, 4)."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        def products(row: Any) -> Any:
            pairs = zip(cgutils.unpack_tuple(builder, values[2]), cgutils.unpack_tuple(builder, row), strict=True)
            total, *rest = (builder.fmul(a, b, flags=_FUSABLE) for a, b in pairs)
            for product in rest:
                total = builder.fadd(total, product, flags=_FUSABLE)
            return total

        a, b, c, d = map(products, cgutils.unpack_tuple(builder, values[3]))
        ab, cd = (builder.fadd(*_interleave(builder, *pair, 1)) for pair in ((a, b), (c, d)))
        sums = builder.fadd(*_interleave(builder, ab, cd, 2))
        while (half := sums.type.count // 2) >= 4:
            sums = builder.fadd(*(_shuffle(builder, sums, sums, range(start, start + half)) for start in (0, half)))
        data = context.make_array(totals)(context, builder, values[0]).data
        goal = builder.gep(builder.bitcast(data, sums.type.as_pointer()), [values[1]])
        builder.store(builder.fadd(builder.load(goal, align=4), sums), goal, align=4)

    return types.void(totals, types.intp, shared, four), build


@intrinsic
def transpose(_: Any, tile: Any) -> Any:
    """Swap the first and last axes of a contiguous array (LANES, 2, LANES), in place."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        data = context.make_array(tile)(context, builder, values[0]).data
        first = builder.bitcast(data, _register_type(tile.dtype).as_pointer())
        for part in range(2):
            places = [builder.gep(first, [_INDEX(2 * i + part)]) for i in range(LANES)]
            registers = [builder.load(place, align=4) for place in places]
            for run in (1 << bit for bit in range(LANES.bit_length() - 1)):
                for i in (i for i in range(LANES) if not i & run):
                    registers[i], registers[i + run] = _interleave(builder, registers[i], registers[i + run], run)
            for register, place in zip(registers, places, strict=True):
                builder.store(register, place, align=4)

    return types.void(tile), build


@intrinsic
def copy_register(_: Any, source: Any, goal: Any) -> Any:
    """Copy `LANES` single-precision numbers from one address to another."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> None:
        start, end = (builder.inttoptr(value, _register_type(types.float32).as_pointer()) for value in values)
        builder.store(builder.load(start, align=4), end, align=4)

    return types.void(types.intp, types.intp), build


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to bring an address into the second cache. It need not be valid."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(values[0], cgutils.voidptr_t), _INDEX(0), _INDEX(2), _INDEX(1)])

    return types.void(types.intp), build


@intrinsic
def floats_at(_: Any, address: Any) -> Any:
    """A pointer to single-precision numbers. Numba's own lists of arrays are slow to build and to compile."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(types.intp), build
