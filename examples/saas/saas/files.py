"""Members upload files straight to S3 with presigned URLs. Each tenant has its own prefix in the bucket."""

import boto3
from botocore.config import Config
from fastapi import APIRouter
from pydantic import BaseModel, Field

from saas.dependencies import CurrentTenant, members_only

BUCKET = "uploads"

router = APIRouter(prefix="/files", dependencies=[members_only])
s3 = boto3.client("s3", config=Config(signature_version="s3v4"))


class Upload(BaseModel):
    name: str = Field(min_length=1, max_length=40)


@router.post("")
def start_upload(tenant: CurrentTenant, upload: Upload) -> dict[str, str]:
    target = {"Bucket": BUCKET, "Key": f"{tenant.id}/{upload.name}"}
    return {"url": s3.generate_presigned_url("put_object", target, ExpiresIn=600)}


@router.get("")
def list_files(tenant: CurrentTenant) -> list[str]:
    prefix = f"{tenant.id}/"
    listing = s3.list_objects_v2(Bucket=BUCKET, Prefix=prefix)
    return [entry["Key"].removeprefix(prefix) for entry in listing.get("Contents", [])]
