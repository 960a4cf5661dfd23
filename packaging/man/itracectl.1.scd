itracectl(1)

# NAME

itracectl - take, show and export snapshots of the itraced flight recorder

# SYNOPSIS

*itracectl* [*--socket* _PATH_ | *--host* _HOST:PORT_... | *--store* _s3://BUCKET/PREFIX_] [*--json*] _COMMAND_

# DESCRIPTION

*itracectl* talks to *itraced*(8) and decodes its snapshots. Root and the group
*itrace* may take and read snapshots; only root may delete or pin them, pause,
lend, and change triggers. Reading a file needs no daemon and no privilege.

With *--store*, the commands *list*, *info*, *get*, *show*, *export*, *debug* and
*perf* read the snapshots that a fleet has uploaded, with no daemon.

*itracectl* _COMMAND_ *--help* describes every option of a command.

# COMMANDS

*status*
	What is recorded, and how much history each source holds.

*doctor* [*--self-test*]
	What this machine can record, and how to fix what it cannot. Needs no
	daemon. *--self-test* records a known program through the running daemon,
	and compares what it decodes with the known answer.

*snapshot* [*--reason* _TEXT_] [*--last* _DURATION_] [*--from* _TIME_] [*--to* _TIME_] [*--after* _DURATION_] [*--cpus* _LIST_] [_MATCH_...] [*-o* _FILE_]
	Save the recent past. What *--last* or *--from* asks for beyond the rings
	comes from the long history, which is coarser; with *--to*, all of it does.
	Here and in *list*, _TIME_ is written as for *journalctl --since*.

*list* [_MATCH_...] [*--since* _TIME_] [*--group*]
	List snapshots, with the site of each crash. With *--group*, one line for
	each bug, with a count that includes the crashes that were not kept.

*info* _ID_
	A snapshot's trigger, the time that it covers, and what is missing.

*show* _SOURCE_ [*--summary*] [_MATCH_...] [*--last* _DURATION_] [*--from* _TIME_] [*--to* _TIME_] [*--jobs* _N_]
	What happened: for a crash, the stack and the last calls; otherwise the
	busiest processes, the hottest stacks and the longest waits. A stall is
	followed from thread to thread, to its cause or to a deadlock. A long span
	has its load and waits drawn over time.

*export* _SOURCE_ *--format* html|perfetto|chrome|folded|pprof|lldb|calls|instructions|core [*-o* _FILE_]
	Convert for another tool. Takes the filters of *show*. With *--off-cpu*,
	folded and pprof have the stacks of waits. html is a report for any browser.

*debug* _SOURCE_ [_MATCH_...] [*--* _GDB-ARGUMENTS_...]
	Open one process of a snapshot in *gdb*(1). With Intel PT, its reverse
	commands work. For root, gdb runs as a user without rights.

*get* _ID_ [*--redact*] *-o* _FILE_
	Pack a snapshot, with the code that ran, as an _.itrace_ file. With *--redact*
	it has unwound stacks and timing, but no memory, registers, arguments,
	messages, logs or code, and can go into a public bug report.

*perf* _ID_ *--* _ARGUMENTS_...
	Run *perf*(1) on a snapshot.

*pin* _ID_, *unpin* _ID_
	Protect a snapshot from eviction, or end that.

*delete* _ID_... | _MATCH_...
	Delete snapshots. A _MATCH_ spares pinned ones, and each of its terms needs
	its _FIELD_.

*watch*
	Print events as they happen.

*pause* [*--for* _DURATION_], *resume*
	Stop and continue recording. The history so far is kept.

*lend* *--* _COMMAND_...
	Free Intel PT for as long as _COMMAND_ runs.

*trigger add* _NAME_ _KEY_=_VALUE_..., *trigger list*, *trigger remove* _NAME_
	Change triggers until the daemon restarts.

*trigger resolve* [*--unprivileged*] _BINARY_ _FUNCTION_
	Print the file offsets at which a function trigger would fire. With
	*--unprivileged*, root reads only what any user may.

# ARGUMENTS

_ID_
	A snapshot's id, a unique prefix of one, or *latest*.

_SOURCE_
	An _ID_, a snapshot's folder, an _.itrace_ file, any _perf.data_, or the
	JSON file of an LLDB trace bundle.

_MATCH_
	_FIELD_=_GLOB_, over *pid*, *tid*, *comm*, *exe*, *uid*, *unit*,
	*user_unit*, *cgroup*, *container_id*, *pod_uid*, *pod*, *namespace*,
	*container* and *image*. A number may be a range.
	A bare word is a pid, a path, a unit or a name. With a _MATCH_, *show* and
	*export* take *latest* to be the latest snapshot that matches.
	*list* and *delete* also take *signature*, with a crash's signature or its
	beginning, and *list* of a *--store* takes *host*.

# ENVIRONMENT

*ITRACE_SOCKET*
	The daemon's socket, in place of _/run/itraced/itraced.sock_.

*AWS_ACCESS_KEY_ID*, *AWS_PROFILE*, *AWS_REGION*, *AWS_ENDPOINT_URL* and their like
	For *--store*, as the AWS CLI reads them.

*NO_COLOR*, *PAGER*
	How output appears on a terminal.

*ITRACE_DEBUG_PATH*
	Folders of debug files, with colons between, in place of _/usr/lib/debug_.

*DEBUGINFOD_URLS*
	Servers to ask for debug information.

# EXIT STATUS

0 when done, 1 on failure, and 2 on wrong usage.

# EXAMPLES

```
itracectl show latest
itracectl list --group
itracectl snapshot --from 14:20 --to 14:30
itracectl snapshot --last 2s unit=nginx.service -o stall.itrace
itracectl export stall.itrace --format perfetto -o stall.pftrace
```

# SEE ALSO

*itraced*(8), *perf*(1), *coredumpctl*(1)
