package tensor

import "unsafe"

// Number is a Go type with arithmetic that is also an element type.
type Number interface {
	Integer | float32 | float64
}

// Integer is a Go integer that is also an element type.
type Integer interface {
	int8 | int16 | int32 | int64 | uint8 | uint16 | uint32 | uint64
}

// Element is a Go type that is an element type.
type Element interface {
	Number | bool
}

// TypeOf returns the element type that T stands for.
func TypeOf[T Element]() DType {
	switch any(*new(T)).(type) {
	case float32:
		return Float32
	case float64:
		return Float64
	case int8:
		return Int8
	case int16:
		return Int16
	case int32:
		return Int32
	case int64:
		return Int64
	case uint8:
		return Uint8
	case uint16:
		return Uint16
	case uint32:
		return Uint32
	case uint64:
		return Uint64
	}
	return Bool
}

// As views suitably aligned bytes as elements of T, which must hold no pointers.
func As[T any](data []byte) []T {
	n := len(data) / int(unsafe.Sizeof(*new(T)))
	if n == 0 {
		return nil
	}
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(data))), n)
}

// Raw views elements as their bytes.
func Raw[T any](data []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(data))), len(data)*int(unsafe.Sizeof(*new(T))))
}

// Aligned returns n bytes of the Go heap that As may view as any element type.
func Aligned(n int) []byte { return Raw(make([]uint64, (n+7)/8))[:n:n] }

// Dense is a row-major tensor that the host can read.
type Dense struct {
	Type  DType
	Shape Shape
	Data  []byte
}

// NewDense returns a tensor of zeros on the Go heap.
func NewDense(t DType, shape Shape) *Dense {
	return &Dense{t, shape, Aligned(Bytes(t, shape.Len()))}
}

// Of wraps values, without copying them.
func Of[T Element](shape Shape, values ...T) *Dense { return &Dense{TypeOf[T](), shape, Raw(values)} }

// Scalar returns a tensor of rank 0.
func Scalar[T Element](value T) *Dense { return Of(Shape{}, value) }

// Vector returns a tensor of rank 1.
func Vector[T Element](values ...T) *Dense { return Of(Shape{len(values)}, values...) }

// Ints returns a vector of int64, the type that ONNX uses for sizes and axes.
func Ints(values ...int) *Dense {
	wide := make([]int64, len(values))
	for i, v := range values {
		wide[i] = int64(v)
	}
	return Vector(wide...)
}

// Values returns the elements converted to T. The type must be Convertible.
func Values[T Element](d *Dense) []T {
	out := make([]T, d.Shape.Len())
	Convert(TypeOf[T](), Raw(out), d.Type, d.Data)
	return out
}

// To returns a copy with another Convertible element type.
func (d *Dense) To(t DType) *Dense {
	out := NewDense(t, d.Shape)
	Convert(t, out.Data, d.Type, d.Data)
	return out
}
