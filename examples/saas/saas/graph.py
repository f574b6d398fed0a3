"""The list of projects is also served over GraphQL."""

from collections.abc import Mapping

from fastapi import APIRouter
from graphql import GraphQLResolveInfo, build_schema, graphql_sync
from pydantic import BaseModel

from saas.dependencies import CurrentTenant, Database, members_only
from saas.projects import ProjectView, list_projects

router = APIRouter(dependencies=[members_only])
schema = build_schema(
    """
    type Project { name: String }
    type Query { projects: [Project] }
    """
)


class Operation(BaseModel):
    query: str


@router.post("/graphql")
def run_query(db: Database, tenant: CurrentTenant, operation: Operation) -> Mapping[str, object]:
    def projects(_info: GraphQLResolveInfo[None]) -> list[ProjectView]:
        return list_projects(db, tenant)

    return graphql_sync(schema, operation.query, {"projects": projects}).formatted
