// Package alarm notices that this process did not run for a while, so that a loop does not take
// its own absence for the silence of others.
package alarm

import "time"

// slack is how late a busy machine may be.
const slack = 3 * time.Second

// Alarm is a time at which a loop means to be awake. Its zero value is not set.
type Alarm struct {
	set   time.Time
	after time.Duration
}

// In gives an Alarm for some time after now, or none if that is not positive.
func In(now time.Time, after time.Duration) Alarm { return Alarm{now, after} }

// Overslept reports whether the process was frozen past the alarm, or the machine was suspended
// since it was set. A suspension stops the monotonic clock but not the wall clock, so a step
// forward of the wall clock counts as one too.
func (a Alarm) Overslept(now time.Time) bool {
	return a.after > 0 && overslept(a.after, now.Sub(a.set), now.Round(0).Sub(a.set.Round(0)))
}

func overslept(planned, monotonic, wall time.Duration) bool {
	return monotonic > planned+slack || wall > monotonic+slack
}
