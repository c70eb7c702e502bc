package apiserver

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"mini/internal/auth"
)

// impersonate gives the user as whom the caller acts. Each part of that identity takes a right of its own.
func (s *server) impersonate(r *http.Request, caller *auth.User) (*auth.User, error) {
	user, err := wishedUser(r.Header)
	if user == nil {
		return caller, err
	}
	needed := []auth.Attributes{{Resource: "users", Name: user.Name}}
	for _, group := range user.Groups {
		needed = append(needed, auth.Attributes{Resource: "groups", Name: group})
	}
	if namespace, name, isAccount := user.ServiceAccount(); isAccount {
		needed[0] = auth.Attributes{Resource: "serviceaccounts", Namespace: namespace, Name: name}
		if len(user.Groups) == 0 {
			user.Groups = auth.ServiceAccountGroups(namespace)
		}
	}
	if user.UID != "" {
		needed = append(needed, auth.Attributes{Group: authenticationv1.GroupName, Resource: "uids", Name: user.UID})
	}
	for key, values := range user.Extra {
		for _, value := range values {
			needed = append(needed, auth.Attributes{Group: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value})
		}
	}
	for _, right := range needed {
		right.Verb = "impersonate"
		if err := s.authorize(r.Context(), caller, right); err != nil {
			return nil, err
		}
	}
	implied := auth.GroupAuthenticated
	if user.Name == "system:anonymous" || slices.Contains(user.Groups, auth.GroupUnauthenticated) {
		implied = auth.GroupUnauthenticated
	}
	if !slices.Contains(user.Groups, implied) {
		user.Groups = append(user.Groups, implied)
	}
	return user, nil
}

// wishedUser reads the Impersonate headers, and gives nil if there are none. One that it cannot
// follow is an error: to ignore it would act with other rights than the caller meant.
func wishedUser(header http.Header) (user *auth.User, err error) {
	for name, values := range header {
		if !strings.HasPrefix(name, "Impersonate-") {
			continue
		}
		if user == nil {
			user = &auth.User{Extra: map[string][]string{}}
		}
		switch key, isExtra := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); {
		case name == authenticationv1.ImpersonateUserHeader:
			user.Name = values[0]
		case name == authenticationv1.ImpersonateUIDHeader:
			user.UID = values[0]
		case name == authenticationv1.ImpersonateGroupHeader:
			user.Groups = slices.Clone(values)
		case isExtra && key != "":
			key = strings.ToLower(key)
			if unescaped, err := url.PathUnescape(key); err == nil {
				key = unescaped
			}
			user.Extra[key] = append(user.Extra[key], values...)
		default:
			return nil, apierrors.NewBadRequest(fmt.Sprintf("the header %q is not known", name))
		}
	}
	if user != nil && user.Name == "" {
		return nil, apierrors.NewBadRequest("to act as a group, a UID or with extras takes the header Impersonate-User too")
	}
	return user, nil
}
