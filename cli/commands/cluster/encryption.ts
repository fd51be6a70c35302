import { withCoordinator } from "../../../client/connect.ts";
import { type FollowOptions, startAndFollow } from "../../runs/follow.ts";

export interface EncryptionFlags extends FollowOptions {
  readonly plan?: string;
}

export async function rotate(flags: EncryptionFlags): Promise<void> {
  const operation = { case: "rotateEncryptionKey", value: { plan: flags.plan } } as const;
  await withCoordinator(flags, (client) => startAndFollow(client, operation, flags));
}
