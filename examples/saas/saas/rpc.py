"""This internal gRPC service returns a tenant's plan. A set-up step generates its modules from rpc.proto."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import grpc
import rpc_pb2
import rpc_pb2_grpc
from sqlalchemy import select

from saas.db import new_session
from saas.models import Tenant


class Billing:
    def Plan(self, request: Any, context: grpc.ServicerContext) -> Any:
        with new_session() as db:
            plan = db.scalar(select(Tenant.plan).where(Tenant.slug == request.tenant))
        if plan is None:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such tenant")
        return rpc_pb2.PlanReply(plan=plan)


def main() -> None:
    server = grpc.server(ThreadPoolExecutor(2))
    rpc_pb2_grpc.add_BillingServicer_to_server(Billing(), server)
    server.add_insecure_port("127.0.0.1:50051")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
