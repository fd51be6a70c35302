import type { CoordinatorService } from "../../shared/gen/kkctl/v1/coordinator_pb.ts";
import type { Handlers } from "../../shared/grpc/server.ts";
import type { Identity } from "../../shared/tls/identity.ts";
import type { AccessServices } from "../access/services.ts";
import type { Observer } from "../observe/observer.ts";
import type { Scheduler } from "../runs/scheduler.ts";

/** What the handlers work with. */
export interface Api extends AccessServices {
  readonly scheduler: Scheduler;
  readonly observer: Observer;
  readonly standing: boolean;
}

export type ApiHandlers = Handlers<typeof CoordinatorService, Identity>;
