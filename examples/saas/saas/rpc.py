"""This internal gRPC service returns a tenant's plan. Start it with `python -m saas.rpc`.

Its messages are raw bytes, so the example needs no generated code.
"""

from concurrent.futures import ThreadPoolExecutor

import grpc
from sqlalchemy import select

from saas.db import new_session
from saas.models import Tenant


def plan(slug: bytes, _context: grpc.ServicerContext) -> bytes:
    with new_session() as db:
        return db.scalars(select(Tenant.plan).where(Tenant.slug == slug.decode())).one().encode()


def main() -> None:
    billing = grpc.method_handlers_generic_handler("saas.Billing", {"Plan": grpc.unary_unary_rpc_method_handler(plan)})
    server = grpc.server(ThreadPoolExecutor(2), [billing])
    server.add_insecure_port("127.0.0.1:50051")
    server.start()
    server.wait_for_termination()


if __name__ == "__main__":
    main()
