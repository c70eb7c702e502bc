package streams

import (
	"io"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
	"k8s.io/streaming/pkg/httpstream/wsstream"
)

// acceptWebSocket gives nil if it has refused the request.
func acceptWebSocket(w http.ResponseWriter, r *http.Request, options *corev1.PodExecOptions) *session {
	when := func(wanted bool, kind wsstream.ChannelType) wsstream.ChannelType {
		if wanted {
			return kind
		}
		return wsstream.IgnoreChannel
	}
	// No client uses this channel, so its end is that of the connection.
	const sentinel = remotecommand.StreamResize + 1
	channels := []wsstream.ChannelType{
		remotecommand.StreamStdIn:  when(options.Stdin, wsstream.ReadChannel),
		remotecommand.StreamStdOut: when(options.Stdout, wsstream.WriteChannel),
		remotecommand.StreamStdErr: when(options.Stderr, wsstream.WriteChannel),
		remotecommand.StreamErr:    wsstream.WriteChannel,
		remotecommand.StreamResize: when(options.TTY, wsstream.ReadChannel),
		sentinel:                   wsstream.ReadChannel,
	}
	protocols := wsstream.NewDefaultChannelProtocols(channels)
	for _, name := range []string{remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV5Name, "v4.base64.channel.k8s.io"} {
		protocols[name] = wsstream.ChannelProtocolConfig{Binary: !strings.Contains(name, "base64"), Channels: channels}
	}
	conn := wsstream.NewConn(protocols)
	protocol, streams, err := conn.Open(lingering{w}, r)
	if err != nil {
		return nil
	}
	s := &session{
		resize: streams[remotecommand.StreamResize], status: streams[remotecommand.StreamErr], structured: strings.HasPrefix(protocol, "v"),
		gone:  func() { _, _ = io.Copy(io.Discard, streams[sentinel]) },
		close: func() { _ = conn.Close() },
	}
	// Clients wait for one empty message, on the first channel that they read.
	first := s.status
	if options.Stderr {
		s.stderr = streams[remotecommand.StreamStdErr]
		first = s.stderr
	}
	if options.Stdout {
		s.stdout = streams[remotecommand.StreamStdOut]
		first = s.stdout
	}
	if options.Stdin {
		s.stdin = streams[remotecommand.StreamStdIn]
	}
	_, _ = first.Write(nil)
	s.probe = first
	return s
}
