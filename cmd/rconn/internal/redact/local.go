package redact

import (
	"os"
	"os/user"
	"path/filepath"
)

// Local returns a Redactor for this host and user. What cannot be found out is left empty.
func Local() Redactor {
	host, _ := os.Hostname()
	home, _ := os.UserHomeDir()
	r := Redactor{
		Hosts:       []string{host, os.Getenv("HOSTNAME")},
		Users:       []string{os.Getenv("USER"), os.Getenv("LOGNAME"), os.Getenv("SUDO_USER")},
		Directories: []string{home},
	}
	if account, err := user.Current(); err == nil {
		r.Users, r.Directories = append(r.Users, account.Username), append(r.Directories, account.HomeDir)
	}
	if work, err := os.Getwd(); err == nil {
		r.Directories = append(r.Directories, work)
	}
	if program, err := os.Executable(); err == nil {
		r.Directories = append(r.Directories, filepath.Dir(program))
	}
	return r
}
