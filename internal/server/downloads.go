package server

import "net/http"

func (s *server) withDownloads(next http.Handler) http.Handler { return next }
