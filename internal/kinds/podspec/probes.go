package podspec

import (
	"fmt"
	"regexp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"mini/internal/kinds/check"
)

func (v *validator) probesAndHooks(path *field.Path, c *corev1.Container) {
	v.killingProbe(path.Child("livenessProbe"), c.LivenessProbe)
	v.killingProbe(path.Child("startupProbe"), c.StartupProbe)
	if probe := c.ReadinessProbe; probe != nil {
		at := path.Child("readinessProbe")
		v.probe(at, probe)
		if probe.TerminationGracePeriodSeconds != nil {
			v.Invalid(at.Child("terminationGracePeriodSeconds"), *probe.TerminationGracePeriodSeconds, "must not be set for readinessProbes")
		}
	}
	if c.Lifecycle != nil {
		at := path.Child("lifecycle")
		v.hook(at.Child("postStart"), c.Lifecycle.PostStart)
		v.hook(at.Child("preStop"), c.Lifecycle.PreStop)
		v.stopSignal(at.Child("stopSignal"), c.Lifecycle.StopSignal)
	}
}

// killingProbe checks a probe whose failure restarts the container.
func (v *validator) killingProbe(path *field.Path, probe *corev1.Probe) {
	if probe == nil {
		return
	}
	v.probe(path, probe)
	if probe.SuccessThreshold != 1 {
		v.Invalid(path.Child("successThreshold"), probe.SuccessThreshold, "must be 1")
	}
}

func (v *validator) probe(path *field.Path, probe *corev1.Probe) {
	v.handler(path, probe.ProbeHandler, nil)
	check.NonNegative(v.Faults, path.Child("initialDelaySeconds"), &probe.InitialDelaySeconds)
	check.NonNegative(v.Faults, path.Child("timeoutSeconds"), &probe.TimeoutSeconds)
	check.NonNegative(v.Faults, path.Child("periodSeconds"), &probe.PeriodSeconds)
	check.NonNegative(v.Faults, path.Child("successThreshold"), &probe.SuccessThreshold)
	check.NonNegative(v.Faults, path.Child("failureThreshold"), &probe.FailureThreshold)
	if grace := probe.TerminationGracePeriodSeconds; grace != nil && *grace <= 0 {
		v.Invalid(path.Child("terminationGracePeriodSeconds"), *grace, "must be greater than 0")
	}
}

func (v *validator) hook(path *field.Path, hook *corev1.LifecycleHandler) {
	if hook != nil {
		v.handler(path, corev1.ProbeHandler{Exec: hook.Exec, HTTPGet: hook.HTTPGet, TCPSocket: hook.TCPSocket}, hook.Sleep)
	}
}

func (v *validator) handler(path *field.Path, h corev1.ProbeHandler, sleep *corev1.SleepAction) {
	actions := chosen(option{"exec", h.Exec != nil}, option{"httpGet", h.HTTPGet != nil},
		option{"tcpSocket", h.TCPSocket != nil}, option{"grpc", h.GRPC != nil}, option{"sleep", sleep != nil})
	if len(actions) == 0 {
		v.Missing(path, "must specify a handler type")
		return
	}
	at := path.Child(actions[0])
	switch {
	case h.Exec != nil:
		if len(h.Exec.Command) == 0 {
			v.Missing(at.Child("command"), "")
		}
	case h.HTTPGet != nil:
		v.httpGet(at, h.HTTPGet)
	case h.TCPSocket != nil:
		v.portOrName(at.Child("port"), h.TCPSocket.Port)
	case h.GRPC != nil:
		v.portNumber(at.Child("port"), h.GRPC.Port)
		check.OneOf(v.Faults, at.Child("mode"), h.GRPC.Mode, corev1.GRPCProbeModePlaintext, corev1.GRPCProbeModeTLS)
	default:
		if grace := ptr.Deref(v.spec.TerminationGracePeriodSeconds, 0); sleep.Seconds < 0 || sleep.Seconds > grace {
			v.Invalid(at, sleep.Seconds, fmt.Sprintf("must be non-negative and less than terminationGracePeriodSeconds (%d)", grace))
		}
	}
	for _, extra := range actions[1:] {
		v.Forbid(path.Child(extra), "may not specify more than 1 handler type")
	}
}

func (v *validator) httpGet(path *field.Path, get *corev1.HTTPGetAction) {
	v.Required(path.Child("path"), get.Path)
	v.portOrName(path.Child("port"), get.Port)
	check.OneOf(v.Faults, path.Child("scheme"), &get.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)
	check.OneOf(v.Faults, path.Child("protocol"), get.Protocol, corev1.HTTPProtocolHTTP1, corev1.HTTPProtocolHTTP2)
	for _, header := range get.HTTPHeaders {
		v.Format(path.Child("httpHeaders"), header.Name, validation.IsHTTPHeaderName)
	}
}

func (v *validator) portOrName(path *field.Path, port intstr.IntOrString) {
	if port.Type == intstr.Int {
		v.portNumber(path, port.IntVal)
		return
	}
	v.Format(path, port.StrVal, validation.IsValidPortName)
}

func (v *validator) stopSignal(path *field.Path, signal *corev1.Signal) {
	// Compiled on use, as few pods name a signal.
	const linuxSignal = `^SIG(ABRT|ALRM|BUS|CH?LD|CONT|FPE|HUP|ILL|INT|IOT?|KILL|PIPE|POLL|PROF|PWR|QUIT|SEGV|STKFLT|STOP|SYS|` +
		`TERM|TRAP|TSTP|TTIN|TTOU|URG|USR[12]|VTALRM|WINCH|XCPU|XFSZ|RTMIN(\+([1-9]|1[0-5]))?|RTMAX(-([1-9]|1[0-4]))?)$`
	switch {
	case signal == nil:
	case v.spec.OS == nil:
		v.Forbid(path, "may not be set for containers with empty `spec.os.name`")
	case v.spec.OS.Name == corev1.Windows:
		check.OneOf(v.Faults, path, signal, corev1.SIGKILL, corev1.SIGTERM)
	case !regexp.MustCompile(linuxSignal).MatchString(string(*signal)):
		fault := field.NotSupported[string](path, *signal, nil)
		fault.Detail = "must be the name of a Linux signal, such as SIGTERM"
		v.Add(fault)
	}
}
