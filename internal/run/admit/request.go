package admit

import "errors"

// State is where a request stands.
type State uint8

// The states of a request. The machine decides every change, except that the caller leaves
// Replan, Restart and Granted by submitting the request again or by finishing it.
const (
	// Idle is a request that has not been submitted, or has finished.
	Idle State = iota
	Waiting
	// Granted means that the request has its memory, and that its work counts as running.
	Granted
	// Replan asks for a plan that needs at most Offer bytes. The request keeps its place.
	Replan
	// Restart asks a run to give back all that it has allocated. The request keeps its place.
	Restart
	// Failed means that the request has left the queue, for the reason in Err.
	Failed
)

// The reasons for which the machine fails a request, besides the errors of its Allocator.
var (
	// ErrDeadlock fails one of some holders who wait for each other, so that the rest can go on.
	ErrDeadlock = errors.New("all who hold the memory are waiting for more")
	// ErrExpired fails a request at its wait limit.
	ErrExpired = errors.New("the wait limit has passed")
	// errNeverFits fails a request that the budget cannot hold beside its own scope's tensors.
	errNeverFits = errors.New("the scope's own tensors leave too little memory")
)

// Allocator gets the memory of one request. The machine calls it whenever the request's turn
// has come and memory may have been freed, on whichever goroutine caused that.
type Allocator interface {
	// TryAlloc gets the memory, if need be by evicting what is only cached, and reports whether
	// there was enough. It must neither wait nor call the controller.
	TryAlloc() (bool, error)
}

// Request is one call's demand for memory. The same request may be submitted several times
// before it finishes: after Replan, after Restart, and by a running call that needs more.
type Request struct {
	Account *Account
	// Allocator is nil for a declaration, which takes no memory yet.
	Allocator Allocator

	// Need is all that the call holds at once, besides its inputs. Keeps is the part that it is
	// expected to leave behind as tensors.
	Need, Keeps int64
	// MinNeed is the least that the call could do with. It is below Need if the call might find a
	// smaller plan, and 0 if it has not looked for one.
	MinNeed int64
	// Used is what the call turned out to hold at once, if its sizes depend on data. While memory is free,
	// such a call grows past Need without asking. The caller sets it before Finish.
	Used int64
	// HasInputs means that the call reads tensors, and so holds memory even if its account has none.
	HasInputs bool
	// Background means that the caller has moved on, and may still release the account's tensors.
	Background bool
	// Patient means that it does not fail at the wait limit. From then on only a lack of memory delays it.
	Patient bool

	// The machine sets these.
	State State
	Offer int64
	Err   error

	// arrival numbers the requests in the order in which they were first submitted.
	arrival uint64
	// growing means that the call has started, and holds memory that a restart would give back.
	growing bool
	// insideHolder means that its caller holds memory in another scope, which others are waiting for.
	insideHolder bool
	// promised is the part of Keeps that has been added to the account.
	promised int64
	// declared is what a declaration says that its scope will need beside its inputs.
	declared int64
	// overtaken counts the later requests that were granted before it.
	overtaken int
	// overdue means that its wait limit has passed, so that estimates no longer delay it.
	overdue bool
	// bypassing means that its grant does not count as overtaking. See [Machine.serveSmall].
	bypassing bool
	// exempt means that the banker's rule no longer applies to it, since that held up everybody.
	exempt  bool
	decided chan struct{} // set once its caller has had to wait
}

// Declaration returns a request that sets memory aside for a scope's inputs, and says that
// the scope will need runBytes more. It replaces any earlier declaration of the account.
func Declaration(a *Account, inputBytes, runBytes int64) Request {
	return Request{Account: a, Need: inputBytes, MinNeed: inputBytes, Keeps: inputBytes, declared: runBytes}
}

func (r *Request) declares() bool { return r.Allocator == nil }

// holds reports whether the request's work already holds memory, which it frees only by finishing.
func (r *Request) holds() bool {
	return r.Account.held > 0 || r.HasInputs || r.growing || r.insideHolder || r.Account.ServesHolders
}

// credit returns the bytes that the account has already been charged for this request.
func (r *Request) credit() int64 { return r.promised + r.Account.claim }

// maxOvertakes is how many later requests may be granted before a waiting one.
const maxOvertakes = 16

// urgent reports whether the request may be overtaken only when nothing else can make progress.
func (r *Request) urgent() bool { return r.growing || r.overtaken >= maxOvertakes }

// Account is the memory of one scope.
type Account struct {
	// Site identifies the code that began the scope's work. Scopes that begin at one site are
	// expected to behave alike. It must be set before the first request.
	Site uintptr
	// Goroutine identifies the goroutine that began it, or is 0.
	Goroutine uint64
	// Permanent means that it is no scope, and that no work which finishes will release its memory.
	Permanent bool
	// ServesHolders means that it works for callers who may hold memory until it is done, as a batch
	// does. So it must not queue behind those who wait for that memory.
	ServesHolders bool
	// Remote means that between its calls it waits for another party, such as a client that reads its reply.
	Remote bool

	// held is the bytes of its tensors, of the tensors that its running calls will leave, and of claim.
	held int64
	// claim is the part of a declaration's inputs that has not been allocated yet.
	claim int64
	// declared is the most that the scope said it would hold at once, or 0.
	declared int64
	// lastWanted is what it would hold at once with its latest request.
	lastWanted int64
	// running and waiting count its calls, and blocked the goroutines that wait for its queued work.
	running, waiting, blocked int32
	closed                    bool
	visited                   uint64 // see Machine.visits

	// A job is the time from an account's first request until it holds nothing, or closes.
	job job
}

// wanted returns what the account would hold with the request that it is waiting for, if any.
func (a *Account) wanted() int64 {
	if a.waiting == 0 {
		return a.held
	}
	return max(a.held, a.lastWanted)
}

// A job is what an account has done since it last held nothing.
type job struct {
	profile
	// began is the arrival of its first request, or 0 if there is no job.
	began uint64
	// index is its place in Machine.accounts.
	index int
	// outer is the account inside whose job it began, and outerBegan identifies that job.
	outer      *Account
	outerBegan uint64
	// lastActive is how many jobs had ended when it last began or finished a request.
	lastActive uint64
	// longLived means that it has stayed idle while another scope's wait ran out.
	longLived bool

	// expected is what the history says of jobs like this one, as of expectedAt.
	expected   profile
	expectedAt uint64
}
