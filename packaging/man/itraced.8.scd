itraced(8)

# NAME

itraced - always-on flight recorder

# SYNOPSIS

*itraced* [*--config* _FILE_] [*--runtime-dir* _DIR_] [*--state-dir* _DIR_] [*--external-keeper*] [*--check-config*] [*--check-machine*]

# DESCRIPTION

*itraced* keeps the recent past of every CPU in memory: call stacks, scheduling
and, where the CPU has Intel Processor Trace, every user-space branch. When a
program crashes or is killed for lack of memory, or when somebody asks, it saves
a snapshot. *itracectl*(1) takes, lists and shows snapshots.

A second process, *itraced-keeper*, also maps the kernel's rings, so that history
survives a restart or crash of either.

*itraced-analyst* unwinds stacks for the daemon, with no privilege and no
network. It names those of the long history, which keeps the last hour on disk,
and gives each crash a signature. The daemon starts it when it is needed.

*itraced-courier* sends the alerts of *[notify.*_NAME_*]* and the snapshots of
*[upload]*, as the user of that name.

# OPTIONS

*--config* _FILE_
	Read _FILE_, and the files that end in _.toml_ in _conf.d_ beside it.

*--runtime-dir* _DIR_
	Put the sockets in _DIR_. Daemons with different folders can run side by
	side, but only one holds Intel PT.

*--state-dir* _DIR_
	Keep snapshots, saved code and the long history in _DIR_.

*--external-keeper*
	Neither start nor stop *itraced-keeper*, as under systemd.

*--check-config*
	Check the configuration and exit.

*--check-machine*
	The same, and also check that this machine has the sources, CPUs and memory
	that the configuration asks for.

# SERVICE

*systemctl enable --now itraced*
	Record, now and after every boot.

*systemctl reload itraced*
	Apply a changed configuration, as SIGHUP does. Only the rings that it
	affects are replaced. An invalid one changes nothing.

*systemctl restart itraced*
	Restart the daemon and keep the history.

*systemctl stop itraced*
	End recording and free every ring.

To save a unit's history when it fails, add *OnFailure=itrace-snapshot@%n.service*
to its [Unit] section.

Each snapshot is logged with MESSAGE_ID=7c1f5a0e9b6d4c38a2e47d90b3f1c6a5, and each
saved crash's signature with MESSAGE_ID=e2b64d1c07a84f5b9c3e8a5d61f40b97.

# FILES

_/etc/itraced/itraced.toml_, _/etc/itraced/conf.d/_
	The configuration. Without one the defaults apply. The installed file
	describes every key.

_/run/itraced/itraced.sock_
	The gRPC API, for root and the group *itrace*.

_/run/itraced/request/_
	The socket of *itrace_snapshot*(3) and *itrace-crash-hook*(8), in a folder
	that can be mounted into containers.

_/var/lib/itraced/snapshots/_
	Snapshots. They hold stack memory of every user's programs, and only root
	and the group *itrace* may read them.

_/var/lib/itraced/history/_
	The long history, for root alone. *itracectl snapshot* reads it.

_/var/lib/itraced/bugs_
	The count of crashes for each signature.

# SEE ALSO

*itracectl*(1), *itrace_snapshot*(3), *itrace-crash-hook*(8), *perf*(1)

The full manual is in _/usr/share/doc/itraced/docs/_.
