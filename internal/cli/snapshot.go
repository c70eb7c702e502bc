package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"mini/internal/datadir"
	"mini/internal/server"
	"mini/internal/snapshot"
)

const snapshotDirUsage = "folder for snapshots (default DATA-DIR/server/snapshots)"

func addSnapshotFlags(flags *pflag.FlagSet, config *server.Snapshots) {
	config.Retention, config.Interval = 5, 24*time.Hour
	flags.StringVar(&config.Folder, "snapshot-dir", "", snapshotDirUsage)
	flags.BoolVar(&config.Disabled, "disable-snapshots", false, "save no snapshots automatically")
	flags.Var(parsed(&config.Retention, "count", "5", func(text string) (int, error) {
		count, err := strconv.Atoi(text)
		if err != nil || count < 1 {
			return 0, errors.New("want 1 or more; to save none, use --disable-snapshots")
		}
		return count, nil
	}), "snapshot-retention", "how many automatic snapshots are kept")
	flags.Var(parsed(&config.Interval, "duration", "24h", func(text string) (time.Duration, error) {
		interval, err := time.ParseDuration(text)
		if err != nil || interval < time.Second {
			return 0, errors.New("want a time such as 24h or 30m; to save none, use --disable-snapshots")
		}
		return interval, nil
	}), "snapshot-interval", "time between automatic snapshots, if something has changed")
}

// snapshots is what the subcommands share.
type snapshots struct{ dataDir, chosenFolder *string }

func (s snapshots) folder(ctx context.Context) string {
	if *s.chosenFolder != "" {
		return *s.chosenFolder
	}
	return snapshot.FolderOf(ctx, *s.dataDir)
}

func newSnapshotCommand() *cobra.Command {
	cmd, dataDir := newGroup("snapshot", "Save and restore the cluster's objects and keys")
	s := snapshots{dataDir, cmd.PersistentFlags().String("snapshot-dir", "", snapshotDirUsage)}

	list := &cobra.Command{Use: "list", Aliases: []string{"ls"}, Short: "List and verify the snapshots in the folder", Args: cobra.NoArgs}
	report := addReportFormat(list)
	list.RunE = func(cmd *cobra.Command, _ []string) error {
		files, err := snapshot.List(s.folder(cmd.Context()))
		if errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w: use sudo", err)
		} else if err != nil {
			return err
		}
		return report(files, func(out io.Writer) { printSnapshots(out, files) })
	}

	restore := &cobra.Command{Use: "restore FILE|NAME|-", Short: "Replace a stopped server's objects and keys with a snapshot's", Args: cobra.MaximumNArgs(1)}
	latest := restore.Flags().Bool("latest", false, "take the newest good snapshot in the folder")
	_ = restore.Flags().SetAnnotation("latest", onlyFlag, []string{"true"})
	readDatastore := addDatastoreFlags(restore.Flags(), "URLs of an empty etcd cluster to restore to (default a store on this machine)")
	readToken := addTokenFlags(restore.Flags(), "with a datastore, the servers' token from now on (default the snapshot's)")
	restore.RunE = func(cmd *cobra.Command, args []string) error {
		path, err := s.choose(cmd.Context(), args, *latest)
		if err != nil {
			return err
		}
		shared, err := readDatastore()
		if err != nil {
			return err
		}
		if !shared.Used() {
			return s.restore(cmd.OutOrStdout(), path, "Start the server now.", snapshot.Restore)
		}
		token, err := readToken()
		if err != nil {
			return err
		}
		next := "Start the servers with this --datastore-endpoint, and give the others the token in " + plain(filepath.Join(*dataDir, datadir.TokenFile)) + "."
		return s.restore(cmd.OutOrStdout(), path, next, func(dataDir string, in io.Reader) (snapshot.Header, string, error) {
			return snapshot.RestoreShared(cmd.Context(), dataDir, in, shared, token)
		})
	}
	cmd.AddCommand(list, restore, &cobra.Command{
		Use: "save [FOLDER|FILE|-]", Short: "Save a snapshot, whether or not the server is running", Args: cobra.MaximumNArgs(1), RunE: s.save,
	})
	return cmd
}

func printSnapshots(out io.Writer, files []snapshot.File) {
	printCells(out, "NAME", "CREATED", "SIZE", "OBJECTS", "CLUSTER", "STATE")
	for _, f := range files {
		created, state := f.Created.UTC().Format(time.RFC3339), "good"
		if f.Created.IsZero() {
			created = "-"
		}
		if f.Fault != "" {
			state = f.Fault
		}
		printCells(out, filepath.Base(f.Path), created, inBytes(f.Size), f.Objects, f.Cluster, state)
	}
}

func (s snapshots) save(cmd *cobra.Command, args []string) error {
	if err := snapshot.CheckServer(*s.dataDir); err != nil {
		return err
	}
	take := func(out io.Writer) error { return snapshot.Take(cmd.Context(), *s.dataDir, out) }
	target := s.folder(cmd.Context()) + "/"
	if len(args) > 0 {
		target = args[0]
	}
	if target == "-" {
		return streamSnapshot(take)
	}
	folder, name := filepath.Dir(target), filepath.Base(target)
	if info, err := os.Stat(target); strings.HasSuffix(target, "/") || err == nil && info.IsDir() {
		folder, name = target, ""
	} else if info, err := os.Lstat(target); err == nil && !info.Mode().IsRegular() || target == "" {
		// The rename would replace the link or the device itself.
		return fmt.Errorf("%q is not a regular file: name one, or a folder, or - for standard output", target)
	}
	saved, err := snapshot.Save(folder, name, take)
	if err != nil {
		return fmt.Errorf("save a snapshot: %w", err)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), plain(saved.Path))
	return err
}

// streamSnapshot verifies the snapshot on its way out.
func streamSnapshot(take func(io.Writer) error) error {
	if isTerminal(os.Stdout) {
		return errors.New("standard output is a terminal: redirect it, or name a file")
	}
	// The shell has made it under the umask, and it is about to hold the cluster's keys.
	if info, err := os.Stdout.Stat(); err == nil && info.Mode().IsRegular() {
		_ = os.Stdout.Chmod(0o600)
	}
	in, out := io.Pipe()
	verdict := make(chan error, 1)
	go func() {
		_, err := snapshot.Verify(in)
		in.CloseWithError(err)
		verdict <- err
	}()
	err := take(io.MultiWriter(os.Stdout, out))
	_ = out.Close()
	if fault := <-verdict; err == nil {
		err = fault
	}
	if err != nil {
		return fmt.Errorf("save a snapshot: %w", err)
	}
	return nil
}

func (s snapshots) choose(ctx context.Context, args []string, latest bool) (string, error) {
	if latest == (len(args) > 0) {
		return "", errors.New("name one snapshot, or - for standard input, or give --latest: see 'mini snapshot list'")
	}
	if latest {
		file, err := snapshot.Latest(s.folder(ctx))
		return file.Path, err
	}
	if _, err := os.Stat(args[0]); err != nil && args[0] != "-" && !strings.Contains(args[0], "/") {
		return filepath.Join(s.folder(ctx), args[0]), nil
	}
	return args[0], nil
}

func (s snapshots) restore(out io.Writer, path, next string, restore func(dataDir string, in io.Reader) (snapshot.Header, string, error)) error {
	in, err := openInput(path)
	if err != nil {
		return err
	}
	defer in.Close()
	header, kept, err := restore(*s.dataDir, in)
	if err != nil {
		return fmt.Errorf("cannot restore %s: %w", in.Name(), err)
	}
	fmt.Fprintf(out, "Restored %d objects and the keys, as of %s, from %s.\n", header.Objects, header.Created.UTC().Format(time.RFC3339), plain(in.Name()))
	if kept != "" {
		fmt.Fprintf(out, "What they replace is kept in %s.\n", plain(kept))
	}
	_, err = fmt.Fprintln(out, next)
	return err
}
