package runtime

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/user"
)

const maxAccountFile = 10 << 20

// Identity says whom a container is to run as.
type Identity struct {
	// ImageUser is the image's "user" or "user:group", each a name or a number.
	ImageUser string
	// UID and GID override the image's.
	UID, GID *int64
	Groups   []int64
	// IgnoreImageGroups leaves out the groups that the image's /etc/group gives the user.
	IgnoreImageGroups bool
}

// User is a resolved Identity.
type User struct {
	UID    uint32   `json:"uid"`
	GID    uint32   `json:"gid"`
	Groups []uint32 `json:"groups"`
}

func resolveUser(rootfs string, identity Identity) (User, error) {
	passwdFile, passwdErr := readInRoot(rootfs, "/etc/passwd")
	groupFile, groupErr := readInRoot(rootfs, "/etc/group")
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return User{}, err
	}
	accounts, passwdErr := user.ParsePasswd(bytes.NewReader(passwdFile))
	groups, groupErr := user.ParseGroup(bytes.NewReader(groupFile))
	if err := errors.Join(passwdErr, groupErr); err != nil {
		return User{}, fmt.Errorf("read the image's users and groups: %w", err)
	}

	userName, groupName, _ := strings.Cut(identity.ImageUser, ":")
	if identity.UID != nil {
		userName, groupName = strconv.FormatInt(*identity.UID, 10), ""
	}
	if identity.GID != nil {
		groupName = strconv.FormatInt(*identity.GID, 10)
	}
	account, err := findAccount(accounts, userName)
	if err != nil {
		return User{}, err
	}
	gid := int64(account.Gid)
	if groupName != "" {
		if gid, err = findGroup(groups, groupName); err != nil {
			return User{}, err
		}
	}
	gids := append([]int64{gid}, identity.Groups...)
	for _, group := range groups {
		if !identity.IgnoreImageGroups && account.Name != "" && slices.Contains(group.List, account.Name) {
			gids = append(gids, int64(group.Gid))
		}
	}
	// An ID that wrapped around could make a user root.
	for _, id := range append([]int64{int64(account.Uid)}, gids...) {
		if id < 0 || id > math.MaxInt32 {
			return User{}, fmt.Errorf("user or group ID %d is out of range", id)
		}
	}
	resolved := User{UID: uint32(account.Uid), GID: uint32(gid)}
	slices.Sort(gids)
	for _, id := range slices.Compact(gids) {
		resolved.Groups = append(resolved.Groups, uint32(id))
	}
	return resolved, nil
}

func findAccount(accounts []user.User, name string) (user.User, error) {
	if name == "" {
		name = "0"
	}
	uid, err := strconv.ParseInt(name, 10, 32)
	if errors.Is(err, strconv.ErrRange) {
		return user.User{}, fmt.Errorf("user ID %s is out of range", name)
	}
	numeric := err == nil
	for _, account := range accounts {
		if numeric && int64(account.Uid) == uid || !numeric && account.Name == name {
			return account, nil
		}
	}
	if !numeric && name != "root" {
		return user.User{}, fmt.Errorf("user %q is not in the image's /etc/passwd", name)
	}
	return user.User{Uid: int(uid)}, nil
}

func findGroup(groups []user.Group, name string) (int64, error) {
	if gid, err := strconv.ParseInt(name, 10, 64); err == nil {
		return gid, nil
	}
	for _, group := range groups {
		if group.Name == name {
			return int64(group.Gid), nil
		}
	}
	return 0, fmt.Errorf("group %q is not in the image's /etc/group", name)
}

// readInRoot follows symbolic links as the container would. Nothing runs in the root yet, so
// the path cannot change under us. A missing file is empty.
func readInRoot(rootfs, name string) ([]byte, error) {
	path, err := securejoin.SecureJoin(rootfs, name)
	if err != nil {
		return nil, fmt.Errorf("find the image's %s: %w", name, err)
	}
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxAccountFile {
		return nil, fmt.Errorf("the image's %s is not a regular file of at most 10 MiB", name)
	}
	return os.ReadFile(path)
}
