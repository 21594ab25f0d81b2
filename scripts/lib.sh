# shellcheck shell=bash
# Functions that the scripts share. Source it from the project's root.

# Installs those of the Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  for package in "$@"; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "please install: ${missing[*]}" >&2
    return 1
  fi
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs the dashboard's linters and browser driver, unless those of the present lockfile are there.
install_dashboard_tools() {
  local lockfile=tests/dashboard/package-lock.json installed=tests/dashboard/node_modules/.installed-lock.json
  command -v npm >/dev/null || install_packages nodejs npm
  cmp -s "$lockfile" "$installed" && return 0
  (cd tests/dashboard && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
  cp "$lockfile" "$installed"
}

# Prints the folder of Postgres's server programs, if there is one. PG_BIN names it outright.
find_postgres() {
  local folder
  while read -r folder; do
    if [ -x "$folder/initdb" ] && [ -x "$folder/pg_ctl" ] && [ -x "$folder/pg_dump" ]; then
      echo "$folder"
      return 0
    fi
  done < <(
    echo "${PG_BIN:-/nonexistent}"
    printf '%s\n' /usr/lib/postgresql/*/bin | sort -rV
    pg_config --bindir 2>/dev/null || true
    dirname "$(command -v initdb || echo /nonexistent/initdb)"
  )
  return 1
}

# Postgres refuses to run as root.
as_postgres_owner() {
  if [ "$(id -u)" = 0 ]; then
    (cd "$postgres_dir" && runuser -u postgres -- "$@")
  else
    (cd "$postgres_dir" && "$@")
  fi
}

stop_postgres() {
  as_postgres_owner "$postgres_bin/pg_ctl" -D data -m immediate -w stop >/dev/null 2>&1 || true
  rm -rf "$postgres_dir"
}

# Starts a throwaway Postgres with durable settings on loopback, until the script ends. Sets postgres_bin and
# postgres_url.
start_postgres() {
  local port
  postgres_bin=$(find_postgres) || { install_packages postgresql && postgres_bin=$(find_postgres); }
  postgres_dir=$(mktemp -d)
  trap stop_postgres EXIT
  [ "$(id -u)" != 0 ] || chown postgres "$postgres_dir"
  as_postgres_owner "$postgres_bin/initdb" -D data -U postgres -A trust -E UTF8 --no-sync >/dev/null
  for _ in 1 2 3 4 5; do
    port=$((15000 + RANDOM % 5000))
    if as_postgres_owner "$postgres_bin/pg_ctl" -D data -l log -w start >/dev/null \
      -o "-p $port -c listen_addresses=127.0.0.1 -c unix_socket_directories='' -c max_connections=400"; then
      # shellcheck disable=SC2034 # For the caller.
      postgres_url=postgres://postgres@127.0.0.1:$port/postgres
      return 0
    fi
  done
  cat "$postgres_dir/log" >&2
  return 1
}
