package run

// What a call saves for its gradient is released as soon as no gradient can reach that call: when its results
// are gone, and so are those of all the calls that read them. So a forward pass that nobody differentiates keeps nothing.

// hold adds a holder to the origin's record. It reports false if there is nothing to hold, since
// the origin is nil or a tensor that was marked, or since the last holder has gone.
func (o *origin) hold() bool {
	if o == nil {
		return false
	}
	holders := &o.record.holders
	for n := holders.Load(); n > 0; n = holders.Load() {
		if holders.CompareAndSwap(n, n+1) {
			return true
		}
	}
	return false
}

// letGo removes a holder. After the last, it releases what the record saved, and lets go of the records before it.
func (r *record) letGo() {
	for pending := []*record{r}; len(pending) > 0; {
		last := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if last.holders.Add(-1) > 0 {
			continue
		}
		for _, h := range last.saved {
			(&Tensor{handle: h}).Release()
		}
		pending = append(pending, last.held...)
	}
}

// setOrigin says where a handle that nobody else uses yet comes from.
func (h *handle) setOrigin(o *origin) {
	if o != nil {
		h.origin.Store(o)
		h.holdsOrigin.Store(o.hold())
	}
}

func (h *handle) letGoOfOrigin() {
	if h.holdsOrigin.Load() && h.holdsOrigin.Swap(false) {
		h.origin.Load().record.letGo()
	}
}
