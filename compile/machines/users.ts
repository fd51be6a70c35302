import * as z from "zod";
import { absolutePath } from "../../plan/schema/fields.ts";
import { flag, line, list, optional, refusal } from "./module-fields.ts";
import type { SetupPart } from "./setup-script.ts";

// cloud-init's `users`.

const SUDO_RULES = "/etc/sudoers.d/90-kkctl-machine";

const account = z.string().regex(/^\w[\w.-]*\$?$/);
/** A field of /etc/passwd or /etc/shadow. */
const field = line.regex(/^[^:]*$/);

const user = z.strictObject({
  name: account
    .regex(/\D/)
    .refine((name) => name !== "default", refusal("stands for a cloud image's own user", "Give the user's name.")),
  passwd: optional(field),
  gecos: optional(field),
  groups: optional(z.string())
    .transform((names = "") => names.split(",").flatMap((name) => name.trim() || []))
    .pipe(z.array(account)),
  homedir: optional(absolutePath),
  inactive: flag
    .refine(
      (isSet) => !isSet,
      refusal("would leave the user active, as it does under cloud-init", "Take the user out."),
    )
    .optional(),
  lock_passwd: flag.default(true),
  shell: optional(absolutePath),
  primary_group: optional(account),
  sudo: optional(line).transform((rule) => (/^(false|no|off)$/i.test(rule ?? "") ? undefined : rule)),
  ssh_authorized_keys: list(z.string().trim().min(1).pipe(line)),
});

export const users = list(user);

/** A user who is there keeps all that `useradd` would set, and the password. */
const ACCOUNTS = String.raw`
add_group() {
  if getent group "$1" >/dev/null; then return; fi
  undo_group "$1"
  groupadd "$1"
}
# groupdel's 6 is for no such group, and 8 for one that has become some user's own.
undo_group() { undo 'groupdel "$1" 2>/dev/null || case $? in 6 | 8) ;; *) false ;; esac' "$1"; }
add_user() (
  name=$1 home=$2 groups=$3 hash=$4; shift 4
  if getent passwd "$name" >/dev/null; then exit 0; fi
  for group in $groups; do add_group "$group"; done
  [ -n "$home" ] || home=$(useradd -D | sed -n 's/^HOME=//p')/$name
  make_folder "$(dirname "$home")"
  # userdel takes the group of the user's name with it.
  gid=$(getent group "$name" | cut -d: -f3)
  if [ -z "$gid" ]; then undo_group "$name"
  else undo 'getent group "$1" >/dev/null || groupadd --gid "$2" "$1"' "$name" "$gid"; fi
  undo '! getent passwd "$1" >/dev/null || userdel --force "$1"' "$name"
  [ -e "$home" ] || undo '! getent passwd "$1" >/dev/null || rm -rf --one-file-system "$2"' "$name" "$home"
  undo '! getent passwd "$1" >/dev/null || systemctl stop "user-$(id -u "$1").slice" || true' "$name"
  useradd --create-home --home-dir "$home" "$@" "$name"
  [ -z "$hash" ] || printf '%s:%s\n' "$name" "$hash" | chpasswd -e
)
set_lock() {
  case $2,$(awk -F: -v name="$1" '$1 == name { print ($2 == "" ? "empty" : $2 ~ /^!+[^!*]/ ? "locked" : $2 ~ /^[!*]/ ? "none" : "open") }' /etc/shadow) in
    true,open) undo '! grep -q "^$1:![^!:]" /etc/shadow || usermod --unlock "$1"' "$1"; usermod --lock "$1" ;;
    true,empty) undo '! grep -q "^$1:!:" /etc/shadow || passwd -d "$1"' "$1"; usermod --lock "$1" ;;
    false,locked) undo '! grep -q "^$1:" /etc/shadow || usermod --lock "$1"' "$1"; usermod --unlock "$1" ;;
  esac
}`;

/** A rule that sudo cannot parse could lock everyone out, so it is checked first. */
const SUDO = String.raw`
add_sudo_rule() {
  if command -v visudo >/dev/null; then
    printf '%s %s\n' "$1" "$2" | visudo -cqf - >/dev/null 2>&1 || fail "users: sudo does not take the rule for $1"
  fi
  [ ! -e /etc/sudoers ] || grep -Eq '^\s*[#@]includedir\s+/etc/sudoers\.d/?\s*$' /etc/sudoers ||
    fail "users: /etc/sudoers does not include /etc/sudoers.d"
  make_folder /etc/sudoers.d
  undo 'rm -f "$1"' ${SUDO_RULES}
  (umask 337; printf '%s %s\n' "$1" "$2" >>${SUDO_RULES})
}`;

/** The file is the first of the user's own that sshd reads. In a home it is written as the user, who may have put a link there. */
const KEYS = String.raw`
add_keys() (
  name=$1; shift
  home=$(getent passwd "$name" | cut -d: -f6)
  file=$(sshd -T -C "user=$name,host=localhost,addr=127.0.0.1" 2>/dev/null | sed -n 's/^authorizedkeysfile //p' |
    tr ' ' '\n' | grep -vx none | grep -Em 1 '^[^/]|%[uh]') || file=.ssh/authorized_keys
  file=$(echo "$file" | sed "s|^%h/||; s|%u|$name|g; s|%U|$(id -u "$name")|g")
  case $file in
    /*) as=env mask=022 ;;
    *) as="setpriv --reuid=$(id -u "$name") --regid=$(id -g "$name") --clear-groups" mask=077 file=$home/$file ;;
  esac
  umask "$mask"
  folder=$(dirname "$file")
  if [ ! -d "$folder" ]; then
    make_folder "$folder"
    [ "$as" = env ] || chown -h "$name:" "$folder"
  fi
  [ -e "$file" ] || undo '[ ! -e "$2" ] || [ -s "$2" ] || $1 rm "$2"' "$as" "$file"
  $as touch "$file"
  for key; do
    if $as grep -qxF -e "$key" "$file"; then continue; fi
    pattern=$(printf %s "$key" | sed 's/[][\\.*^$/]/\\&/g')
    undo '! $1 test -f "$2" || $1 sed -i --follow-symlinks "/^$3\$/d" "$2"' "$as" "$file" "$pattern"
    { [ -z "$($as tail -c 1 "$file")" ] || echo; printf '%s\n' "$key"; } | $as tee -a "$file" >/dev/null
  done
  restorecon "$folder" "$file" 2>/dev/null || true
)`;

export function accounts(entries: z.output<typeof users>): SetupPart {
  const calls = entries.flatMap((entry) => {
    const { name, homedir = "", passwd = "", groups, primary_group, sudo, ssh_authorized_keys: keys } = entry;
    const options = { comment: entry.gecos, gid: primary_group, groups: groups.join(","), shell: entry.shell };
    const flags = Object.entries(options).flatMap(([option, value]) => (value ? [`--${option}`, value] : []));
    return [
      ["add_user", name, homedir, [...groups, primary_group ?? ""].join(" "), passwd, ...flags],
      ["set_lock", name, `${entry.lock_passwd}`],
      ...(sudo === undefined ? [] : [["add_sudo_rule", name, sudo]]),
      ...(keys.length === 0 ? [] : [["add_keys", name, ...keys]]),
    ];
  });
  return { programs: ["useradd", "setpriv"], functions: ACCOUNTS + SUDO + KEYS, calls };
}
