import { createLogUpdate } from "log-update";
import type { CoordinatorClient } from "../../../client/connect.ts";
import { withReconnection } from "../../../client/reconnect.ts";
import { KkError } from "../../../shared/errors.ts";
import type { NodeStatus } from "../../../shared/gen/kkctl/v1/coordinator_pb.ts";
import { statesOf } from "../../../shared/node-state.ts";
import { note, printable } from "../../../shared/terminal.ts";
import { byName } from "../../../shared/words.ts";
import type { OutputOptions } from "../../output/format.ts";
import { clip, isLive, untilInterrupted } from "../../output/terminal.ts";
import { formatNodeLine, formatNodeTable, formatTally, nodeJson, noticesOf } from "../../status/describe.ts";

type Wanted = (node: NodeStatus) => boolean;

interface WatchFlags extends OutputOptions {
  readonly context?: string;
  readonly plan?: string;
}

interface View {
  update(nodes: readonly NodeStatus[]): void;
  forget(nodes: readonly NodeStatus[]): void;
  say(line: string): void;
  close(): void;
}

export async function watchStatus(client: CoordinatorClient, wanted: Wanted, flags: WatchFlags): Promise<void> {
  const live = flags.output === "text" && isLive(process.stdout);
  const view = live ? liveView(wanted, process.stdout) : lineView(wanted, flags);
  let lastNotices: string[] = [];
  const readerLeft = new AbortController();
  process.stdout.once("error", () => readerLeft.abort());
  await untilInterrupted(async (interrupted) => {
    const signal = AbortSignal.any([interrupted, readerLeft.signal]);
    const onLost = (): void => view.say("Lost the coordinator. Reconnecting…");
    try {
      await withReconnection(client, { ...flags, signal, onLost }, async (current, heard) => {
        for await (const { nodes, gone, plans } of current.watchStatus({ plan: flags.plan }, { signal })) {
          heard();
          view.update(nodes);
          view.forget(gone);
          const notices = plans.flatMap(noticesOf);
          for (const line of notices) if (!lastNotices.includes(line)) view.say(printable(line));
          lastNotices = notices;
        }
        const message = "the coordinator stopped reporting";
        throw new KkError({ code: "unreachable", message, remedy: "Check that it is running." });
      });
    } catch (caught) {
      if (!signal.aborted) throw caught;
    } finally {
      view.close();
    }
  });
}

function keyOf({ plan, name }: NodeStatus): string {
  return `${plan}/${name}`;
}

/** Prints a line whenever a node's state changes, including the change that takes it out of the filters. */
function lineView(wanted: Wanted, { output }: OutputOptions): View {
  const printed = new Map<string, string>();
  return {
    update(nodes: readonly NodeStatus[]): void {
      for (const node of nodes) {
        const [key, line] = [keyOf(node), formatNodeLine(node)];
        if (printed.get(key) === line || !(wanted(node) || printed.has(key))) continue;
        if (wanted(node)) printed.set(key, line);
        else printed.delete(key);
        const time = new Date().toISOString().slice(11, 19);
        process.stdout.write(output === "json" ? `${JSON.stringify(nodeJson(node))}\n` : `${time} ${line}\n`);
      }
    },
    forget(nodes: readonly NodeStatus[]): void {
      for (const node of nodes) if (printed.delete(keyOf(node))) note(`${node.name} has left the plan ${node.plan}.`);
    },
    say: note,
    close(): void {},
  };
}

/** Redraws one screen, with the nodes that need attention first. */
function liveView(wanted: Wanted, stream: NodeJS.WriteStream): View {
  const known = new Map<string, NodeStatus>();
  const update = createLogUpdate(stream, { showCursor: true });
  const isOk = (node: NodeStatus): number => Number(statesOf(node).includes("ok"));
  const draw = (): void => {
    const nodes = [...known.values()].filter(wanted).sort((a, b) => isOk(a) - isOk(b) || byName(keyOf(a), keyOf(b)));
    const shown = nodes.slice(0, Math.max(stream.rows - 5, 1));
    const rest = shown.length < nodes.length ? `… and ${nodes.length - shown.length} more\n` : "";
    const text = (shown.length > 0 ? formatNodeTable(shown) : "") + rest + formatTally(nodes);
    const lines = text.trimEnd().split("\n");
    update(lines.map((line) => clip(line, stream.columns)).join("\n"));
  };
  const timer = setInterval(draw, 500);
  return {
    update(nodes: readonly NodeStatus[]): void {
      for (const node of nodes) known.set(keyOf(node), node);
    },
    forget(nodes: readonly NodeStatus[]): void {
      for (const node of nodes) known.delete(keyOf(node));
    },
    say: (line: string): void => update.persist(line),
    close(): void {
      clearInterval(timer);
      update.done();
    },
  };
}
