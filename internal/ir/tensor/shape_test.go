package tensor

import "testing"

func TestBroadcastFollowsNumPy(t *testing.T) {
	for _, c := range []struct{ a, b, want Shape }{ // want is nil if they do not broadcast
		{Shape{}, Shape{}, Shape{}},
		{Shape{2, 3}, Shape{}, Shape{2, 3}},
		{Shape{8, 1, 6, 1}, Shape{7, 1, 5}, Shape{8, 7, 6, 5}},
		{Shape{1, 3}, Shape{0, 1}, Shape{0, 3}},
		{Shape{0}, Shape{2}, nil},
		{Shape{2, 1}, Shape{8, 4, 3}, nil},
	} {
		for _, pair := range [][2]Shape{{c.a, c.b}, {c.b, c.a}} {
			if got, ok := Broadcast(pair[0], pair[1]); ok != (c.want != nil) || !got.Equal(c.want) {
				t.Errorf("%v gives %v, %v, want %v", pair, got, ok, c.want)
			}
		}
	}
}

func TestCheckRefusesShapesPastTheLimits(t *testing.T) {
	for _, shape := range []Shape{{}, {0}, {1 << 22, 1 << 22}, make(Shape, MaxRank)} {
		if err := shape.Check(); err != nil {
			t.Errorf("%v: %v", shape, err)
		}
	}
	for _, shape := range []Shape{{2, -1}, {1 << 22, 1<<22 + 1}, {1 << 32, 1 << 32}, {0, 1 << 40, 1 << 40}, make(Shape, MaxRank+1)} {
		if shape.Check() == nil {
			t.Errorf("%v is accepted", shape)
		}
	}
}
