import { toJson } from "@bufbuild/protobuf";
import { messageOf } from "../../shared/errors.ts";
import { type Facts, FactsSchema } from "../../shared/gen/kkctl/v1/facts_pb.ts";
import type { GetDiagnosticsRequest } from "../../shared/gen/kkctl/v1/support_pb.ts";
import { createScrubber, scrubbedJson, secretsIn } from "../../shared/scrub.ts";
import { outputRedactor } from "../engine/output-redactor.ts";
import type { NodeStore } from "../engine/task-scope.ts";
import { readConfigs } from "./configs.ts";
import { outlineOf, outlineOfLedger, recentRecords, secretsOfRecord } from "./history.ts";
import { runReports } from "./reports.ts";

/** This node's part of a support bundle. A secret that is found in one place is blanked in all. */
export async function gatherDiagnostics(
  { secrets, logLines }: GetDiagnosticsRequest,
  store: NodeStore,
  facts: Facts,
  signal: AbortSignal,
): Promise<{ path: string; text: string }[]> {
  const { host } = store;
  const { ledger } = store.journal;
  const redactOutput = await outputRedactor(store);
  const { texts, omitted, withheld } = await readConfigs(host, ledger);
  const reports = await runReports(host, logLines, signal);
  const records = await recentRecords(host).catch((caught: unknown) => {
    omitted.set("journal", messageOf(caught));
    return [];
  });
  const oneLiners = withheld.map((text) => text.trim()).filter((text) => /^\S{8,}$/.test(text));
  const scrub = createScrubber([
    ...secrets,
    ...ledger.secrets(),
    ...records.flatMap(secretsOfRecord),
    ...[...texts.values(), ...withheld].flatMap(secretsIn),
    ...oneLiners,
  ]);
  return [
    { path: "facts.json", text: scrubbedJson(toJson(FactsSchema, facts), scrub) },
    { path: "ledger.json", text: scrubbedJson(outlineOfLedger(ledger), scrub) },
    { path: "journal.jsonl", text: records.map((record) => scrubbedJson(outlineOf(record), scrub, 0)).join("") },
    { path: "omitted.txt", text: [...omitted].map(([path, reason]) => `${scrub(path)} (${scrub(reason)})\n`).join("") },
    ...[...texts].map(([path, text]) => ({ path: `files${path}`, text: scrub(text) })),
    ...[...reports].map(([path, text]) => ({ path, text: scrub(redactOutput(text)) })),
  ];
}
