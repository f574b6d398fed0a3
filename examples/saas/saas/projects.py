"""Members create, list, export and summarise their tenant's projects. The list is cached in Valkey."""

import csv
import io
import json
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Response
from openai import OpenAI
from pydantic import BaseModel, Field
from sqlalchemy import select
from sqlalchemy.orm import Session, joinedload

from saas import feed, jobs
from saas.db import kv, queue
from saas.dependencies import CurrentTenant, CurrentUser, Database, members_only
from saas.models import Project, Tenant

CACHE_SECONDS = 300

router = APIRouter(dependencies=[members_only])
llm = OpenAI(max_retries=0)


class Draft(BaseModel):
    name: str = Field(min_length=1, max_length=40)


class ProjectView(BaseModel):
    id: int
    name: str
    owner: str
    created_at: str


def view(project: Project) -> ProjectView:
    return ProjectView(
        id=project.id,
        name=project.name,
        owner=project.owner.email,
        created_at=project.created_at.isoformat(),
    )


def load_projects(db: Session, tenant: Tenant) -> Iterable[Project]:
    """One query loads the projects together with their owners."""
    return db.scalars(
        select(Project).options(joinedload(Project.owner)).where(Project.tenant_id == tenant.id).order_by(Project.id)
    )


def tenant_project(db: Database, tenant: CurrentTenant, project_id: int) -> Project:
    project = db.scalar(select(Project).where(Project.id == project_id, Project.tenant_id == tenant.id))
    if project is None:
        raise HTTPException(404, "no such project")
    return project


TenantProject = Annotated[Project, Depends(tenant_project)]


@router.get("/projects")
def list_projects(db: Database, tenant: CurrentTenant) -> list[ProjectView]:
    if cached := kv.get(f"projects:{tenant.id}"):
        return [ProjectView(**fields) for fields in json.loads(cached)]
    projects = [view(project) for project in load_projects(db, tenant)]
    kv.set(f"projects:{tenant.id}", json.dumps([project.model_dump() for project in projects]), ex=CACHE_SECONDS)
    return projects


@router.post("/projects", status_code=201)
def create_project(db: Database, tenant: CurrentTenant, user: CurrentUser, draft: Draft) -> ProjectView:
    if tenant.plan == "trial" and tenant.trial_ends_at < datetime.now(UTC):
        raise HTTPException(402, "trial over")
    project = Project(tenant_id=tenant.id, owner_id=user.id, name=draft.name)
    db.add(project)
    db.commit()
    kv.delete(f"projects:{tenant.id}")
    feed.publish(tenant, "project.created", project.name)
    if tenant.webhook_url:
        data = {"id": project.id, "name": project.name}
        queue.enqueue(jobs.deliver_webhook, tenant.id, tenant.webhook_url, "project.created", data)
    return view(project)


@router.delete("/projects/{project_id}", status_code=204)
def delete_project(db: Database, tenant: CurrentTenant, user: CurrentUser, project: TenantProject) -> None:
    if user.role != "admin" and project.owner_id != user.id:
        raise HTTPException(403, "not yours")
    db.delete(project)
    db.commit()
    kv.delete(f"projects:{tenant.id}")


@router.post("/projects/{project_id}/summary")
def summarise_project(db: Database, project: TenantProject) -> dict[str, str | int]:
    chat = llm.chat.completions.create(model="m", messages=[{"role": "user", "content": f"Summarise {project.name}"}])
    project.summary = chat.choices[0].message.content or ""
    project.embedding = llm.embeddings.create(model="e", input=project.summary).data[0].embedding
    db.commit()
    return {"summary": project.summary, "dimensions": len(project.embedding)}


@router.get("/export.csv")
def export_projects(db: Database, tenant: CurrentTenant) -> Response:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["id", "name", "owner"])
    for project in load_projects(db, tenant):
        writer.writerow([project.id, project.name, project.owner.email])
    return Response(text.getvalue(), media_type="text/csv")
