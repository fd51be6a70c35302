import { AGENT_FOLDER } from "../../shared/agent-release.ts";

/** Where this agent's programs are, with links resolved. An installed agent runs as FOLDER/releases/ID/node. */
export function agentFolder(): string {
  return /^(.+)\/releases\/[0-9a-f]{16}\/node$/.exec(process.execPath)?.[1] ?? AGENT_FOLDER;
}
