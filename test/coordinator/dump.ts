import { connect } from "nats";

const STREAMS = ["KV_kkctl", "OBJ_kkctl", "KKCTL_RUNS"];

async function withNats({ servers, user, password }, work) {
  const connection = await connect({ servers, user, pass: password });
  return work(connection).finally(() => connection.close());
}

/** Every stored message, read without the coordinator's own code. */
export function dumpJetStream(options) {
  return withNats(options, async (connection) => {
    const { streams } = await connection.jetstreamManager();
    const messages = [];
    for (const stream of STREAMS) {
      const { last_seq: last } = (await streams.info(stream)).state;
      for (let seq = 1; seq <= last; seq++) {
        const found = await streams.getMessage(stream, { seq }).catch(() => undefined);
        if (found) messages.push({ subject: found.subject, data: Buffer.from(found.data).toString("base64") });
      }
    }
    return messages;
  });
}

/** The streams must exist. */
export function loadJetStream(options, messages) {
  return withNats(options, async (connection) => {
    for (const { subject, data } of messages)
      await connection.jetstream().publish(subject, Buffer.from(data, "base64"));
  });
}
