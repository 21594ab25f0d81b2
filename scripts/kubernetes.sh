# shellcheck shell=bash
# A real etcd and kube-apiserver on loopback, which stop when the script that sources this ends. It uses the programs
# on PATH, and otherwise installs them from conda-forge with micromamba.
#
#   PLIMSOLL_TEST_KUBERNETES_TOOLS  where to install them (default: target/kubernetes)
#   PLIMSOLL_TEST_KUBERNETES_PORT   the first of three ports in a row (default: a free run of them)

tools=${PLIMSOLL_TEST_KUBERNETES_TOOLS:-$PWD/target/kubernetes}
scratch=$(mktemp -d)
daemons=()

# Their data is thrown away, so there is nothing to shut down gracefully for.
clean_up() {
  for pid in ${daemons[@]+"${daemons[@]}"}; do
    kill -KILL "$pid" 2>/dev/null || true
    wait "$pid" 2>/dev/null || true
  done
  rm -rf "$scratch"
}
trap clean_up EXIT
trap 'exit 130' INT TERM

fail() {
  echo "${0##*/}: $1" >&2
  exit 1
}

install_tools() {
  PATH=$PATH:$tools/env/bin
  if hash etcd kube-apiserver kube-scheduler kube-controller-manager helm 2>/dev/null; then return; fi
  command -v micromamba >/dev/null || fail "put etcd, Kubernetes' servers and helm, or micromamba, on PATH"
  mkdir -p "$tools"
  HOME=$tools micromamba create --yes --quiet --root-prefix "$tools/cache" --prefix "$tools/env" \
    --override-channels --channel conda-forge 'kubernetes-server=1.34' etcd kubernetes-helm
}

# Below the range that the kernel hands to outgoing connections, and not in the kernel's table of sockets.
free_ports() {
  local first
  while true; do
    first=$((20000 + RANDOM % 10000))
    if ! grep -qsE ":($(printf '%04X|%04X|%04X' "$first" $((first + 1)) $((first + 2)))) " /proc/net/tcp{,6}; then
      echo "$first"
      return
    fi
  done
}

make_credentials() {
  openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN=plimsoll-test -addext subjectAltName=IP:127.0.0.1 \
    -addext basicConstraints=critical,CA:FALSE -keyout "$scratch/key.pem" -out "$scratch/cert.pem" 2>/dev/null
  echo "$token,tester,tester,system:masters" >"$scratch/tokens.csv"
}

launch() {
  "$@" >"$scratch/$1.log" 2>&1 &
  daemons+=($!)
}

wait_until_ready() {
  local deadline=$((SECONDS + 180))
  until curl --silent --fail --max-time 5 --noproxy 127.0.0.1 --cacert "$scratch/cert.pem" --output /dev/null \
    --header "Authorization: Bearer $token" "https://$address/readyz"; do
    if ((SECONDS > deadline)) || ! kill -0 "${daemons[0]}" || ! kill -0 "${daemons[1]}"; then
      tail -n 20 "$scratch"/*.log >&2
      fail "the API server did not start"
    fi
    sleep 0.5
  done
}

start_api_server() {
  install_tools
  port=${PLIMSOLL_TEST_KUBERNETES_PORT:-$(free_ports)}
  address=127.0.0.1:$port
  store=http://127.0.0.1:$((port + 1))
  token=$(openssl rand -hex 24)
  make_credentials
  launch etcd --data-dir "$scratch/etcd" --listen-client-urls "$store" --advertise-client-urls "$store" \
    --listen-peer-urls "http://127.0.0.1:$((port + 2))"
  # The admission plugins that are turned off wait for controllers, and none runs here.
  launch kube-apiserver --etcd-servers="$store" --secure-port="$port" --bind-address=127.0.0.1 \
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.0.0.0/24 \
    --cert-dir="$scratch" --tls-cert-file="$scratch/cert.pem" --tls-private-key-file="$scratch/key.pem" \
    --authorization-mode=RBAC --token-auth-file="$scratch/tokens.csv" --service-account-issuer="https://$address" \
    --service-account-signing-key-file="$scratch/key.pem" --service-account-key-file="$scratch/key.pem" \
    --disable-admission-plugins=TaintNodesByCondition,ServiceAccount,StorageObjectInUseProtection
  wait_until_ready
  export PLIMSOLL_TEST_KUBERNETES_ADDRESS=$address PLIMSOLL_TEST_KUBERNETES_TOKEN=$token
  export PLIMSOLL_TEST_KUBERNETES_CERT=$scratch/cert.pem
}
