"""Vectors of floats for numba kernels.

They are LLVM's portable vectors, which it lowers to AVX, NEON or scalar code as the machine allows.
Arithmetic mixes vectors and scalars. Offsets count cells of a C-ordered array, and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
WIDE = 16  # one register with AVX-512, and simply a pair of vectors without
_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")
# These depend on the processor, so they may change a kernel's speed but never its result.
BROAD = 64 if "+avx512f" in _FEATURES else 16  # six such vectors fill most of the registers
DOUBLE = min(BROAD, 32)  # two registers with AVX, of which four fit beside their operands
MULTIPLIES_PAIRS = "+sse2" in _FEATURES  # x86 multiplies two 16-bit integers in the time of one float
_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Float, lanes: int = LANES) -> None:
        self.dtype = dtype
        self.lanes = lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lane = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(lane, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, len(lanes))(list(lanes)))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    first = builder.insert_element(context.get_value_type(vector)(ir.Undefined), scalar, _INDEX(0))
    return _shuffle(builder, first, first, [0] * vector.lanes)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    assert array_type.layout == "C"
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def _call(builder: Any, name: str, *operands: Any) -> Any:
    vector = operands[0].type
    signature = ir.FunctionType(vector, [operand.type for operand in operands])
    name = f"llvm.{name}.v{vector.count}{vector.element.intrinsic_name}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _sources(lanes: int) -> tuple[Any, Any]:
    @intrinsic
    def zeros(_: Any, like: Any) -> Any:
        """A vector of zeros with the dtype of the array `like`."""
        vector = Vector(like.dtype, lanes)
        return vector(like), lambda context, *_: context.get_value_type(vector)(None)

    @intrinsic
    def load(_: Any, array: Any, offset: Any) -> Any:
        vector = Vector(array.dtype, lanes)

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pointer = context.get_value_type(vector).as_pointer()
            address = _address(context, builder, array, *values)
            return builder.load(builder.bitcast(address, pointer), align=4)

        return vector(array, types.intp), build

    return zeros, load


zeros, load = _sources(LANES)
wide_zeros, wide_load = _sources(WIDE)
broad_zeros, broad_load = _sources(BROAD)
double_zeros, double_load = _sources(DOUBLE)


@intrinsic
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    assert vector.dtype == array.dtype

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, *values[:2])
        builder.store(values[2], builder.bitcast(address, values[2].type.as_pointer()), align=4)

    return types.void(array, types.intp, vector), build


@intrinsic
def cell(_: Any, array: Any, offset: Any) -> Any:
    """One scalar, without numba's test for a negative index."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, *values))

    return array.dtype(array, types.intp), build


def _pair_gatherer(lanes: int) -> Any:
    @intrinsic
    def gather_pairs(_: Any, points: Any, column: Any, width: Any, rows: Any, offset: Any) -> Any:
        """Two adjacent float32 columns of the points `rows[offset : offset + lanes]`, one load a point."""
        assert points.dtype == types.float32
        vector = Vector(types.float32, lanes)
        pair = ir.IntType(64)
        result = types.UniTuple(vector, 2)

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            first_cell = _address(context, builder, points, *values[:2])
            first_row = _address(context, builder, rows, *values[3:])
            halves = []
            # This order lets the shuffles below stay inside 128-bit lanes.
            for side in (0, 2):
                half = ir.VectorType(pair, lanes // 2)(ir.Undefined)
                for lane, member in enumerate(four + side + i for four in range(0, lanes, 4) for i in (0, 1)):
                    row = builder.sext(builder.load(builder.gep(first_row, [_INDEX(member)])), pair)
                    address = builder.gep(first_cell, [builder.mul(row, values[2])])
                    both = builder.load(builder.bitcast(address, pair.as_pointer()), align=4)
                    half = builder.insert_element(half, both, _INDEX(lane))
                halves.append(builder.bitcast(half, context.get_value_type(vector)))
            firsts = [four + i for four in range(0, lanes, 4) for i in (0, 2, lanes, lanes + 2)]
            columns = [_shuffle(builder, halves[0], halves[1], [i + c for i in firsts]) for c in (0, 1)]
            return context.make_tuple(builder, result, columns)

        return result(points, types.intp, types.intp, rows, types.intp), build

    return gather_pairs


gather_pairs, wide_gather_pairs = _pair_gatherer(LANES), _pair_gatherer(WIDE)


@intrinsic
def add_products(_: Any, sums: Any, vector: Any, other: Any) -> Any:
    """`sums + vector * other`. An int32 in the two factors counts as a pair of int16."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        factors = values[1], _as_vector(context, builder, values[2], other, vector)
        if vector.dtype != types.int32:
            return _call(builder, "fmuladd", *factors, values[0])
        count = 2 * vector.lanes
        halves = (builder.bitcast(factor, ir.VectorType(ir.IntType(16), count)) for factor in factors)
        products = builder.mul(*(builder.sext(half, ir.VectorType(_INDEX, count)) for half in halves))
        even, odd = (_shuffle(builder, products, products, range(first, count, 2)) for first in (0, 1))
        return builder.add(values[0], builder.add(even, odd))

    return vector(sums, vector, other), build


@intrinsic
def load_bytes(_: Any, array: Any, offset: Any) -> Any:
    """2 · WIDE cells of an int8 array, as the pairs of int16 that `add_products` takes."""
    vector = Vector(types.int32, WIDE)

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        narrow, wide = (ir.VectorType(ir.IntType(bits), 2 * WIDE) for bits in (8, 16))
        address = builder.bitcast(_address(context, builder, array, *values), narrow.as_pointer())
        widened = builder.sext(builder.load(address, align=1), wide)
        return builder.bitcast(widened, context.get_value_type(vector))

    return vector(array, types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start to bring a cell into the cache."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = builder.bitcast(_address(context, builder, array, *values), cgutils.voidptr_t)
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INDEX, _INDEX, _INDEX])
        instruction = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        builder.call(instruction, [address, _INDEX(0), _INDEX(3), _INDEX(1)])  # to read, to keep, as data

    return types.void(array, types.intp), build


@intrinsic
def tagged(_: Any, vector: Any, tag: Any, mask: Any) -> Any:
    """Float32 lanes whose lowest bits, those of `mask`, are replaced by `tag`, which sorting then carries."""

    def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
        whole = Vector(types.int32, vector.lanes)
        tags, masks = (_as_vector(context, builder, value, types.intp, whole) for value in values[1:])
        kept = builder.and_(builder.bitcast(values[0], tags.type), builder.not_(masks))
        return builder.bitcast(builder.or_(kept, tags), values[0].type)

    return vector(vector, types.intp, types.intp), build


def _conversion(instruction: str, dtype: Any) -> Any:
    @intrinsic
    def convert(_: Any, value: Any) -> Any:
        result = Vector(dtype, value.lanes) if isinstance(value, Vector) else dtype

        def build(context: Any, builder: Any, _: Any, values: Any) -> Any:
            if value == result:
                return values[0]
            return getattr(builder, instruction)(values[0], context.get_value_type(result))

        return result(value), build

    return convert


# Between float32 and int32, for scalars or vectors. The bits of positive floats are in the floats' order.
bits_of, from_bits = _conversion("bitcast", types.int32), _conversion("bitcast", types.float32)
as_integers, as_floats = _conversion("fptosi", types.int32), _conversion("sitofp", types.float32)


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


@intrinsic
def split_float(_: Any, vector: Any) -> Any:
    """For positive float32 lanes m · 2ᵉ with m in [1, 2): m, and e as a float."""

    def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        whole = ir.VectorType(_INDEX, vector.lanes)
        floats = values[0].type
        bits = builder.bitcast(values[0], whole)
        mantissa = builder.or_(
            builder.and_(bits, whole([2**23 - 1] * vector.lanes)), whole([127 << 23] * vector.lanes)
        )
        exponent = builder.sub(builder.lshr(bits, whole([23] * vector.lanes)), whole([127] * vector.lanes))
        parts = builder.bitcast(mantissa, floats), builder.sitofp(exponent, floats)
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(vector, 2)(vector), build


@intrinsic
def two_to_the(_: Any, vector: Any) -> Any:
    """For whole float32 lanes from -126 to 127."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        whole = ir.VectorType(_INDEX, vector.lanes)
        biased = builder.add(builder.fptosi(values[0], whole), whole([127] * vector.lanes))
        return builder.bitcast(builder.shl(biased, whole([23] * vector.lanes)), values[0].type)

    return vector(vector), build


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), build


@intrinsic
def total(_: Any, vector: Any) -> Any:
    """The sum of the lanes, in a fixed order."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        sums = values[0]
        add = builder.add if vector.dtype == types.int32 else builder.fadd
        while half := sums.type.count // 2:
            low = _shuffle(builder, sums, sums, range(half))
            sums = add(low, _shuffle(builder, sums, sums, range(half, 2 * half)))
        return builder.extract_element(sums, _INDEX(0))

    return vector.dtype(vector), build


def _lanewise(instruction: Callable[..., Any], result: Any = None) -> Any:
    """An operation on two operands, of which one may be a scalar."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, Vector) else right

        def build(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            typed = zip(values, signature.args, strict=True)
            return instruction(builder, *(_as_vector(context, builder, *t, vector) for t in typed))

        return (result or vector)(left, right), build

    return apply


def _any_at_most(builder: Any, left: Any, right: Any) -> Any:
    return builder.icmp_unsigned("!=", _lanes_at_most(builder, left, right), ir.IntType(64)(0))


def _lanes_at_most(builder: Any, left: Any, right: Any) -> Any:
    lanes = builder.bitcast(builder.fcmp_ordered("<=", left, right), ir.IntType(left.type.count))
    return builder.zext(lanes, ir.IntType(64))


lanes_at_most = _lanewise(_lanes_at_most, types.uint64)  # as bits
any_at_most = _lanewise(_any_at_most, types.boolean)
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
# The second operand where the first is a number, and 0 where it is NaN.
if_known = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("ord", a, a), b, b.type(None)))
# The second operand where the first is above 0, else 0.
if_positive = _lanewise(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, a.type(None)), b, b.type(None))
)


def _unary(name: str) -> Any:
    @intrinsic
    def apply(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, values: _call(builder, name, *values)

    return apply


absolute, root = _unary("fabs"), _unary("sqrt")


def _overload_arithmetic(instruction: str, *operators: Any) -> None:
    apply = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Vector) or isinstance(right, Vector) else None

    for python_operator in operators:
        overload(python_operator)(choose)


_overload_arithmetic("fadd", operator.add, operator.iadd)
_overload_arithmetic("fsub", operator.sub, operator.isub)
_overload_arithmetic("fmul", operator.mul, operator.imul)
_overload_arithmetic("fdiv", operator.truediv)
