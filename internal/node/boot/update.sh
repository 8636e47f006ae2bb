# Replaces the agent. It is a script so that it works whatever agent the machine has, and whether or
# not that runs. It is safe to interrupt and to repeat. update.go sets the variables.
set -eu
fail() {
	echo "$2" >&2
	exit "$1"
}
is_wanted() { [ -f "$1" ] && [ "$(sha256sum <"$1")" = "$checksum  -" ]; }
main_pid() { systemctl show --value --property=MainPID drover; }
end_trial() { rm -f "$drop_in" "$stops"; }

# Until the new agent ends its trial, systemd counts its stops, of which the first is the old agent's.
begin_trial() {
	cat >"$fallback" <<-END
		[ -e "$stops" ] || exit 0
		echo >>"$stops"
		[ "\$(wc -l <"$stops")" -ge 4 ] || exit 0
		echo $checksum >"$rejected"
		mv "$previous" "$agent"
		rm -f "$drop_in" "$stops"
		echo "the new agent keeps stopping, so the previous one is back" >>"$log"
	END
	mkdir -p "$(dirname "$drop_in")"
	(umask 022 && printf '[Service]\nExecStopPost=-/bin/sh %s\n' "$fallback" >"$drop_in")
	: >"$stops"
	sync "$fallback" "$drop_in" "$stops"
	systemctl daemon-reload
}

fetch() {
	if [ $# -gt 0 ] && "$@" >"$staged" && is_wanted "$staged"; then
		return
	fi
	if timeout 120 "$agent" agent -- "$fetch_command" "$checksum" >/dev/null && is_wanted "$staged"; then
		return
	fi
	rm -f "$staged"
	fail "$not_fetched" "the new agent could not be downloaded"
}

# The new agent is at fault only if the old one ran on this machine.
fail_with_journal() {
	echo "$2" >&2
	journalctl --unit=drover --since="@$began" --output=cat --no-pager | grep -Ev '^(\s|goroutine |\S+\(.*\)$|$)' | head -n 15 >&2
	[ "$was_running" = true ] || exit 1
	exit "$1"
}

[ -e "$agent" ] || fail 1 "it has no agent yet"
exec 9<"$(dirname "$agent")"
flock 9
was_running=false
if [ -e "$stops" ] || systemctl is-active --quiet drover; then
	was_running=true
fi

if is_wanted "$agent"; then
	:
elif is_wanted "$previous"; then
	end_trial
	mv "$previous" "$agent"
else
	fetch "$@"
	chmod 755 "$staged"
	sync "$staged"
	if [ "$trial" = true ] && [ "$was_running" = true ]; then
		# An agent that is itself on trial is not the one to roll back to.
		if [ ! -e "$stops" ] || [ ! -e "$previous" ]; then
			rm -f "$previous"
			ln "$agent" "$previous"
		fi
		begin_trial
	else
		end_trial
	fi
	mv "$staged" "$agent"
fi
rm -f "$rejected"
[ "$watch" -gt 0 ] || exit 0

logged=$(wc -c <"$log")
began=$(date +%s)
[ ! -e "$stops" ] || : >"$stops"
systemctl restart drover
pid=$(main_pid)
waited=0
while :; do
	sleep 1
	waited=$((waited + 1))
	if [ "$pid" = 0 ] || [ "$(main_pid)" != "$pid" ]; then
		fail_with_journal "$stopped" "it stopped within $waited s of starting"
	fi
	[ "$waited" -ge "$watch" ] || continue
	if [ "$boot_timeout" = 0 ] || tail -c "+$((logged + 1))" "$log" | grep -q "$done_line\$"; then
		exit 0
	fi
	[ "$waited" -lt "$boot_timeout" ] || fail_with_journal "$stuck" "it did not finish starting within $boot_timeout s"
done
