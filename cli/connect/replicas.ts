import * as grpc from "@grpc/grpc-js";

const CONNECT_TIMEOUT_MS = 15_000;
const { READY, TRANSIENT_FAILURE } = grpc.connectivityState;

/** One channel that sends each new call to the first replica that is connected at the time. */
export async function anyReplica(channels: readonly grpc.Client[]): Promise<grpc.Client> {
  const [first] = channels;
  if (!first) throw new Error("a context has at least one address");
  if (channels.length === 1) return first;
  // If none connects, the first call says why.
  await Promise.any(channels.map(connected)).catch(() => {});
  return new Proxy(first, {
    get: (_first: grpc.Client, name: string | symbol): unknown => {
      const ready = channels.filter((channel) => channel.getChannel().getConnectivityState(true) === READY);
      const chosen = ready[0] ?? first;
      const member: unknown = Reflect.get(chosen, name);
      return typeof member === "function" ? member.bind(chosen) : member;
    },
  });
}

async function connected(client: grpc.Client): Promise<void> {
  const channel = client.getChannel();
  const deadline = Date.now() + CONNECT_TIMEOUT_MS;
  for (let state = channel.getConnectivityState(true); state !== READY; state = channel.getConnectivityState(false)) {
    if (state === TRANSIENT_FAILURE) throw new Error("the replica is down");
    await new Promise<void>((resolve, reject) => {
      channel.watchConnectivityState(state, deadline, (error) => (error ? reject(error) : resolve()));
    });
  }
}
